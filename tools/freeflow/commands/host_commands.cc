#include "tools/freeflow/commands/host_commands.h"

#include <fmt/format.h>

#include <algorithm>
#include <iostream>

#include "backends/table.h"
#include "ffo/base/os/new_file.h"
#include "ffo/base/os/system_failure.h"
#include "tools/freeflow/host/wait.h"

namespace freeflow::cli {
namespace {

using nlohmann::json;

// So that a program that is started next finds the other hosts.
void ReportLinks(admin::Client& router) {
  json peers;
  WaitUntil(std::chrono::seconds(2), [&] {
    const Result<json> status = router.List(admin::Status{});
    peers = status ? status->at("peers") : json();
    return std::ranges::all_of(peers, [](const json& peer) { return peer["linked"] == true; });
  });
  for (const json& peer : peers) {
    if (peer["linked"] == false)
      std::cerr << fmt::format("warning: no link to the host {}: {}\n", peer.value("name", ""),
                               peer.value("problem", ""));
  }
}

Result<> WriteFile(const std::filesystem::path& path, const std::string& text, mode_t mode) {
  if (os::WriteNewFile(path, text, mode)) return {};
  return os::SystemFailure("cannot write " + path.string());
}

}  // namespace

void WarnOfCards(const json& status) {
  for (const json& card : status.value("cards", json::array())) {
    if (card["up"] == false)
      std::cerr << fmt::format("warning: {} does not work: {}\n", card.value("nic", ""),
                               card.value("problem", ""));
  }
}

Result<int> Up(UpOptions options) {
  if (const auto name =
          backend::NicName::Parse(options.settings.nic.value_or(backend::kDefaultNic));
      !name)
    return name.error();
  RETURN_IF_ERROR(admin::CompleteSettings(options.settings));
  const admin::HostFolder folder = admin::HostFolder::FromEnvironment();
  RETURN_IF_ERROR(EnsureDaemons(folder, options));
  Result<admin::Client> client = ConnectToRouter(folder);
  if (!client) return client.error();
  const Result<json> status = client->List(admin::Status{});
  if (!status) return status.error();

  std::vector<std::string> flags = status->at("flags");
  flags.push_back("--nic=" + status->value("nic", ""));
  for (const std::string& flag : options.settings.AsFlags()) {
    if (std::ranges::count(flags, flag) == 0)
      return Failure{"the router is running without " + flag + "; run `freeflow down` first"};
  }
  const std::string mode = options.mode.value_or(status->at("mode"));
  if (options.mode || options.no_realtime) {
    const auto reply = client->Call(admin::Configure{mode, !options.no_realtime});
    if (!reply) return reply.error();
  }
  ReportLinks(*client);
  WarnOfCards(*status);
  std::cout << "The router is up: pid " << status->at("pid") << ", " << status->value("nic", "")
            << " NIC, " << mode << " mode, in " << folder.path().string() << '\n';
  if (!status->at("address").is_null())
    std::cout << fmt::format("It is the host {}, in a cluster of {}.\n", status->value("name", ""),
                             status->at("peers").size() + 1);
  return 0;
}

Result<int> Down() {
  const Result<std::optional<api::Reply>> stopped =
      StopDaemons(admin::HostFolder::FromEnvironment());
  if (!stopped) return stopped.error();
  std::cout << (*stopped ? "The router is down.\n" : "No router was running.\n");
  const api::Reply last = stopped->value_or(api::Reply());
  const std::string cause = last.containers().empty()
                                ? last.store_problem()
                                : fmt::format("{} containers still run", last.containers_size());
  if (!cause.empty())
    std::cerr << "warning: the host keeps its addresses until it is up again, or until `freeflow "
                 "forget`: "
              << cause << '\n';
  return 0;
}

Result<int> Forget(const std::string& host) {
  api::Request request;
  request.set_forget(host);
  const Result<api::Reply> reply = AskOrchestrator(admin::HostFolder::FromEnvironment(), request);
  if (!reply) return reply.error();
  std::cout << "The host is forgotten, and its addresses are free.\n";
  return 0;
}

Result<int> WriteEtcdCertificates(const CertificateOptions& options) {
  const Result<ffo::Token> token = ffo::Token::FromFile(options.token_file);
  if (!token) return token.error();
  const Result<ffo::Token::Credentials> made = token->Issue(options.hosts);
  if (!made) return made.error();
  std::error_code ignored;  // writing reports it
  std::filesystem::create_directories(options.folder, ignored);
  RETURN_IF_ERROR(WriteFile(options.folder / "ca.pem", made->authority, 0644));
  RETURN_IF_ERROR(WriteFile(options.folder / "etcd.pem", made->certificate, 0644));
  RETURN_IF_ERROR(WriteFile(options.folder / "etcd-key.pem", made->key, 0600));
  std::cerr << "Start each member of etcd with https URLs and these flags:\n";
  for (const char* side : {"", "peer-"}) {
    std::cout << fmt::format(
        "--{0}client-cert-auth --{0}trusted-ca-file={1}ca.pem --{0}cert-file={1}etcd.pem "
        "--{0}key-file={1}etcd-key.pem\n",
        side, (options.folder / "").string());
  }
  return 0;
}

}  // namespace freeflow::cli
