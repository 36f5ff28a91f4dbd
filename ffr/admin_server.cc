#include "ffr/admin_server.h"

#include <net/if.h>
#include <spdlog/spdlog.h>

#include <nlohmann/json.hpp>

#include "ffr/admin/protocol.h"
#include "ffr/os/packet_socket.h"
#include "ffr/peers/node_address.h"

namespace freeflow::router {

using nlohmann::json;

struct AdminServer::Exchange {
  Connection& connection;
  json request;
  std::vector<os::UniqueFd> request_descriptors;
  json reply = json::object();
  std::vector<int> reply_descriptors;
};

namespace {

// A field that is missing or of another type reads as empty, and is refused as such.
std::string Text(const json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

bool Has(const json& object, const char* key, const json& value) {
  const auto found = object.find(key);
  return found != object.end() && *found == value;
}

os::Result<ContainerSpec> ReadSpec(const json& request) {
  const std::optional<uint32_t> address = admin::ParseIpv4(Text(request, "address"));
  const ContainerSpec spec{.id = Text(request, "id"),
                           .name = Text(request, "name"),
                           .tenant = Text(request, "tenant"),
                           .address = address.value_or(0),
                           .interface = Text(request, "interface"),
                           .own_network = Has(request, "own_network", true)};
  if (auto failure = admin::CheckName("container", spec.name)) return *failure;
  if (auto failure = admin::CheckName("tenant", spec.tenant)) return *failure;
  if (!address || spec.interface.empty() || spec.interface.size() >= IF_NAMESIZE ||
      !admin::IsContainerId(spec.id)) {
    return os::Failure{"the container's id, address or interface is malformed"};
  }
  return spec;
}

json Describe(const Containers::Container& container, const ContainerReport& report) {
  return {{"name", container.spec.name},
          {"tenant", container.spec.tenant},
          {"address", admin::FormatIpv4(container.spec.address)},
          {"own_network", container.spec.own_network},
          {"contexts", report.usage.contexts},
          {"pds", report.usage.pds},
          {"cqs", report.usage.cqs},
          {"qps", report.usage.qps},
          {"regions", report.usage.regions},
          {"registered_bytes", report.usage.registered_bytes},
          {"requests", report.traffic.requests},
          {"bytes", report.traffic.bytes},
          {"errors", report.traffic.errors},
          {"protocol_faults", container.faults}};
}

json DescribePeers(const PeerLinks& links) {
  json peers = json::array();
  for (const auto& [node, peer] : links.peers()) {
    peers.push_back({{"address", FormatNode(node)},
                     {"linked", peer.problem.empty()},
                     {"problem", peer.problem}});
  }
  return peers;
}

}  // namespace

os::MaybeFailure AdminServer::Listen(const std::filesystem::path& socket) {
  os::Result<os::UniqueFd> listener = os::Listen(socket, 0600);
  if (!listener) return listener.failure();
  listener_ = parts_.loop.Add(std::move(*listener), [this] { Accept(); });
  if (!listener_) return os::SystemFailure("cannot watch " + socket.string());
  return std::nullopt;
}

void AdminServer::Accept() {
  os::UniqueFd connection = parts_.loop.Accept(listener_->fd());
  if (!connection) {
    spdlog::warn("turned a command away; the router may be out of descriptors (`ulimit -Hn`)");
    return;
  }
  const uint64_t id = ++last_id_;
  auto watch = parts_.loop.Add(std::move(connection), [this, id] { OnPacket(id); });
  if (watch) connections_[id].watch = std::move(watch);
}

void AdminServer::OnPacket(uint64_t id) {
  Connection& connection = connections_.at(id);
  std::array<std::byte, 4096> buffer;
  os::Packet packet = os::ReceivePacket(connection.watch->fd(), buffer);
  if (packet.kind == os::Packet::Kind::kNothingYet) return;

  if (packet.kind == os::Packet::Kind::kData) {
    const auto* text = reinterpret_cast<const char*>(packet.bytes.data());
    Exchange exchange{connection, json::parse(text, text + packet.bytes.size(), nullptr, false),
                      std::move(packet.descriptors)};
    if (const os::MaybeFailure failure = Serve(exchange))
      exchange.reply["error"] = failure->message;
    exchange.reply["version"] = admin::kProtocolVersion;
    const std::string reply = exchange.reply.dump(-1, ' ', false, json::error_handler_t::replace);
    if (os::SendPacket(connection.watch->fd(), std::as_bytes(std::span(reply)),
                       exchange.reply_descriptors)) {
      return;
    }
  }
  if (connection.container) parts_.containers.Remove(*connection.container);
  connections_.erase(id);
}

os::MaybeFailure AdminServer::Serve(Exchange& exchange) {
  const json& request = exchange.request;
  if (!request.is_object()) return os::Failure{"the request is not a JSON object"};
  const std::string op = Text(request, "op");
  // `stop` works across versions, since it is the way out of a mismatch.
  if (op == "stop") {
    parts_.stop();
    return std::nullopt;
  }
  if (!Has(request, "version", admin::kProtocolVersion)) {
    return os::Failure{"the router is of another version; run `freeflow down`, then try again"};
  }
  if (op == "join") return Join(exchange);
  if (op == "configure") return Configure(request);
  if (op != "status") return os::Failure{"the router does not know that request"};
  exchange.reply = Status(Text(request, "after"));
  return std::nullopt;
}

os::MaybeFailure AdminServer::Join(Exchange& exchange) {
  if (exchange.connection.container) return os::Failure{"this connection has a container already"};
  const os::Result<ContainerSpec> spec = ReadSpec(exchange.request);
  if (!spec) return spec.failure();
  const Tenant* known = parts_.containers.FindTenant(spec->tenant);
  const bool needs_network = spec->own_network && (known == nullptr || known->network.empty());
  if (needs_network && exchange.request_descriptors.empty()) {
    exchange.reply["needs_network"] = true;
    return std::nullopt;
  }

  const os::Result<const Containers::Container*> container = parts_.containers.Add(*spec);
  if (!container) return container.failure();
  exchange.connection.container = spec->name;

  if (!spec->own_network) return std::nullopt;
  Tenant& tenant = *parts_.containers.FindTenant(spec->tenant);
  if (needs_network) tenant.network = std::move(exchange.request_descriptors);
  for (const os::UniqueFd& fd : tenant.network) exchange.reply_descriptors.push_back(fd.get());
  return std::nullopt;
}

os::MaybeFailure AdminServer::Configure(const json& request) {
  const std::optional<admin::Mode> mode = admin::ParseMode(Text(request, "mode"));
  if (!mode) return os::Failure{"unknown mode; use adaptive, fastpath or lowcpu"};
  parts_.pacer.Configure(*mode, Has(request, "realtime", true));
  spdlog::info("mode is now {}", Text(request, "mode"));
  return std::nullopt;
}

json AdminServer::Status(const std::string& after) const {
  const auto& all = parts_.containers.by_name();
  json containers = json::array();
  auto next = all.upper_bound(after);
  for (; next != all.end() && containers.size() < admin::kContainersPerStatus; ++next) {
    containers.push_back(Describe(next->second, parts_.shard.Report(next->second.id)));
  }
  admin::Settings settings = parts_.settings;
  settings.nic = settings.nic.value_or("soft");
  return {{"pid", getpid()},
          {"nic", parts_.nic},
          {"flags", settings.AsFlags()},
          {"peers", DescribePeers(parts_.links)},
          {"mode", admin::kModeNames.at(Raw(parts_.pacer.mode()))},
          {"realtime", parts_.pacer.may_use_realtime()},
          {"containers", std::move(containers)},
          {"more", next != all.end()}};
}

}  // namespace freeflow::router
