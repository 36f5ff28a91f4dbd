#include "ffo/base/host/settings.h"

#include <fmt/format.h>
#include <netdb.h>

#include <memory>

#include "ffo/base/names/address_text.h"
#include "ffo/base/names/names.h"
#include "ffo/base/names/store_url.h"
#include "ffo/base/os/cpu_list.h"
#include "ffo/base/os/unique_fd.h"

namespace freeflow::admin {
namespace {

// The source address of the route to the store. No packet is sent.
std::optional<std::string> AddressFacing(const ffo::StoreUrl& store) {
  if (store.on_loopback) return ffo::FormatAddress(ffo::kLoopback);
  for (const auto& [host, port] : store.members) {
    const addrinfo hints{.ai_family = AF_INET, .ai_socktype = SOCK_DGRAM};
    addrinfo* found = nullptr;
    if (getaddrinfo(host.c_str(), port.c_str(), &hints, &found) != 0) continue;
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
    const os::UniqueFd probe(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    sockaddr_in own{};
    socklen_t size = sizeof own;
    if (probe.get() < 0 || connect(probe.get(), found->ai_addr, found->ai_addrlen) != 0 ||
        getsockname(probe.get(), reinterpret_cast<sockaddr*>(&own), &size) != 0)
      continue;
    const Gid address = ffo::AddressOf(ffo::NodeAt(own));
    if (!ffo::IsLoopback(address)) return ffo::FormatAddress(address);
  }
  return std::nullopt;
}

Result<> CompleteMetrics(Settings& settings) {
  for (std::optional<std::string>* flag : {&settings.metrics, &settings.orchestrator_metrics}) {
    if (!*flag) continue;
    const Result<ListenAddress> address = ListenAddress::Parse(**flag);
    if (!address) return address.error();
    *flag = address->Format();
  }
  if (!settings.metrics || settings.orchestrator_metrics) return {};
  ListenAddress next = AddressIn(settings.metrics);
  if (++next.port == 0)
    return Failure{"the orchestrator's metrics take the next port; give --metrics a lower one"};
  settings.orchestrator_metrics = next.Format();
  return {};
}

}  // namespace

std::optional<Mode> ParseMode(std::string_view name) {
  const auto* found = std::ranges::find(kModeNames, name);
  if (found == kModeNames.end()) return std::nullopt;
  return static_cast<Mode>(found - kModeNames.begin());
}

std::vector<std::string> Settings::AsFlags() const {
  std::vector<std::string> flags;
  for (const auto& [flag, values] :
       {std::pair("traffic-class", &traffic_classes), {"service-level", &service_levels}}) {
    if (!values->empty()) flags.push_back(fmt::format("--{}={}", flag, fmt::join(*values, ",")));
  }
  for (const auto& [flag, value] : {std::pair("nic", &nic),
                                    {"name", &name},
                                    {"scheduler", &scheduler},
                                    {"shard-cpus", &shard_cpus},
                                    {"metrics", &metrics},
                                    {"orchestrator-metrics", &orchestrator_metrics},
                                    {"store", &store},
                                    {"advertise", &advertise},
                                    {"token-file", &token_file},
                                    {"etcd-ca", &etcd_ca},
                                    {"etcd-cert", &etcd_cert},
                                    {"etcd-key", &etcd_key}}) {
    if (*value) flags.push_back(fmt::format("--{}={}", flag, **value));
  }
  if (pkey) flags.push_back(fmt::format("--pkey={:#06x}", *pkey));
  if (shards) flags.push_back(fmt::format("--shards={}", *shards));
  if (accept_processes) flags.emplace_back("--accept-processes");
  if (no_encryption) flags.emplace_back("--no-encryption");
  return flags;
}

Result<> CompleteSettings(Settings& settings) {
  RETURN_IF_ERROR(ffo::CheckName("host", settings.name.value_or("unset")));
  RETURN_IF_ERROR(CompleteMetrics(settings));
  const Result<std::vector<unsigned>> cpus = ShardCpusOf(settings);
  if (!cpus) return cpus.error();
  if (!cpus->empty()) settings.shards = cpus->size();
  if (!settings.store) return {};
  if (settings.on_kubernetes()) {
    if (settings.advertise && settings.token_file) return {};
    return Failure{"--store kubernetes is for the Helm chart; install that"};
  }
  const Result<ffo::StoreUrl> store = ffo::StoreUrl::Parse(*settings.store);
  if (!store) return store.error();
  Failure needs_token{
      "a cluster that reaches beyond loopback needs --token-file; make one for all hosts with "
      "`openssl rand -hex 32`"};
  if (!store->on_loopback && !settings.token_file) return needs_token;
  if (!settings.advertise) settings.advertise = AddressFacing(*store);
  if (!settings.advertise)
    return Failure{"no IPv4 route leads to the store; name this host's address with --advertise"};
  const Result<NodeId> node = NodeOf(settings);
  if (!node) return node.error();
  const bool on_loopback = ffo::IsLoopback(ffo::AddressOf(*node));
  if (!on_loopback && !settings.token_file) return needs_token;
  if (on_loopback && !store->on_loopback)
    return Failure{"other hosts cannot reach a loopback address; give --advertise another"};
  if (settings.etcd_ca && !store->uses_tls)
    return Failure{"--etcd-ca needs TLS; write the store as etcds://"};
  if (const Result<ffo::Token> token = TokenOf(settings); !token) return token.error();
  return {};
}

ListenAddress AddressIn(const std::optional<std::string>& flag) {
  return *ListenAddress::Parse(flag.value());
}

Result<NodeId> NodeOf(const Settings& settings) {
  return settings.advertise ? ffo::ParseNode(*settings.advertise) : ffo::kLoneNode;
}

Result<std::vector<unsigned>> ShardCpusOf(const Settings& settings) {
  if (!settings.shard_cpus) return std::vector<unsigned>();
  const std::optional<std::vector<unsigned>> cpus = os::ReadCpuList(*settings.shard_cpus);
  if (!cpus)
    return Failure{ffo::Quoted(*settings.shard_cpus) +
                   " is not a list of CPUs; write it as 2-5 or 2,4,6"};
  if (cpus->size() > ffo::kMaxShards || cpus->size() != settings.shards.value_or(cpus->size()))
    return Failure{
        fmt::format("--shard-cpus names {} CPUs; name one for each shard, and at most {}",
                    cpus->size(), ffo::kMaxShards)};
  return *cpus;
}

Result<ffo::Token> TokenOf(const Settings& settings) {
  return settings.token_file ? ffo::Token::FromFile(*settings.token_file) : ffo::Token::Public();
}

}  // namespace freeflow::admin
