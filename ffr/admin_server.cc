#include "ffr/admin_server.h"

#include <net/if.h>
#include <spdlog/spdlog.h>

#include <nlohmann/json.hpp>

#include "ffo/names.h"
#include "ffo/node_address.h"
#include "ffr/admin/protocol.h"
#include "ffr/os/packet_socket.h"

namespace freeflow::router {

using nlohmann::json;

struct AdminServer::Exchange {
  uint64_t id;
  Connection& connection;
  json request;
  std::vector<os::UniqueFd> request_descriptors;
  std::optional<json> reply = json::object();  // none: it comes later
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

std::string Dump(const json& value) {
  return value.dump(-1, ' ', false, json::error_handler_t::replace);
}

os::MaybeFailure ReadAddresses(const json& request, ContainerSpec& spec) {
  spec.addresses = {};
  for (const json& text : request.value("addresses", json())) {
    if (const auto address = ffo::ParseAddress(text.is_string() ? text : ""))
      spec.addresses.Set(*address);
  }
  spec.interface = Text(request, "interface");
  if (spec.addresses != Addresses{} && !spec.interface.empty() &&
      spec.interface.size() < IF_NAMESIZE)
    return std::nullopt;
  return os::Failure{"the container's address or interface is malformed"};
}

os::Result<ContainerSpec> ReadSpec(const json& request) {
  const json vni = request.value("vni", json());
  ContainerSpec spec{.id = Text(request, "id"),
                     .name = Text(request, "name"),
                     .tenant = Text(request, "tenant"),
                     .own_network = Has(request, "own_network", true),
                     .vni = vni.is_number_unsigned() ? vni.get<uint32_t>() : 0};
  if (auto failure = ffo::CheckName("container", spec.name)) return *failure;
  if (auto failure = ffo::CheckName("tenant", spec.tenant)) return *failure;
  if (auto failure = ReadAddresses(request, spec)) return *failure;
  if (!admin::IsContainerId(spec.id)) return os::Failure{"the container's id is malformed"};
  return spec;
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
  if (packet.kind == os::Packet::Kind::kClosed) Close(id);
  if (packet.kind != os::Packet::Kind::kData) return;
  const auto* text = reinterpret_cast<const char*>(packet.bytes.data());
  Exchange exchange{id, connection, json::parse(text, text + packet.bytes.size(), nullptr, false),
                    std::move(packet.descriptors)};
  if (const os::MaybeFailure failure = Serve(exchange))
    exchange.reply = json{{"error", failure->message}};
  if (exchange.reply) Reply(id, std::move(*exchange.reply));
}

void AdminServer::Reply(uint64_t id, json reply, std::span<const int> descriptors) {
  reply["version"] = admin::kProtocolVersion;
  const std::string text = Dump(reply);
  if (!os::SendPacket(connections_.at(id).watch->fd(), std::as_bytes(std::span(text)), descriptors))
    Close(id);
}

void AdminServer::Close(uint64_t id) {
  if (const std::optional<ContainerId> container = connections_.at(id).container)
    parts_.containers.Remove(*container);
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
  if (op == "readdress") return Readdress(exchange);
  if (op == "configure") return Configure(request);
  if (request.contains("host")) return Relay(exchange);
  exchange.reply = parts_.reports.Answer(request);
  return std::nullopt;
}

os::MaybeFailure AdminServer::Join(Exchange& exchange) {
  if (exchange.connection.container) return os::Failure{"this connection has a container already"};
  const os::Result<ContainerSpec> spec = ReadSpec(exchange.request);
  if (!spec) return spec.failure();
  if (!parts_.reports.follower.in_step()) {
    exchange.reply =
        json{{"not_yet", "the router has not heard from the orchestrator; run `freeflow up`"}};
    return std::nullopt;
  }
  if (spec->own_network && parts_.containers.NetworkOf(spec->tenant).empty() &&
      exchange.request_descriptors.empty()) {
    exchange.reply = json{{"needs_network", true}};
    return std::nullopt;
  }
  const os::Result<ContainerId> container = parts_.containers.Add(*spec);
  if (!container) return container.failure();
  exchange.connection.container = *container;
  if (!spec->own_network) return std::nullopt;

  exchange.reply.reset();
  parts_.containers.ProvideNetwork(
      *spec, std::move(exchange.request_descriptors),
      [this, id = exchange.id, tenant = spec->tenant](const os::MaybeFailure& failure) {
        if (!connections_.contains(id)) return;
        json reply = {{"mtu", parts_.containers.mtu()}};
        if (failure)
          reply["warning"] = "ordinary IP will not reach other hosts: " + failure->message +
                             (failure->error == EEXIST
                                  ? "; give hosts that share a machine different --advertise ports"
                                  : "; that needs root, and `modprobe vxlan`");
        Reply(id, std::move(reply), parts_.containers.NetworkOf(tenant));
      });
  return std::nullopt;
}

os::MaybeFailure AdminServer::Readdress(Exchange& exchange) {
  if (!exchange.connection.container) return os::Failure{"this connection has no container"};
  ContainerSpec spec;
  if (os::MaybeFailure failure = ReadAddresses(exchange.request, spec)) return failure;
  return parts_.containers.Readdress(*exchange.connection.container, spec.addresses,
                                     spec.interface);
}

os::MaybeFailure AdminServer::Relay(Exchange& exchange) {
  const os::Result<NodeId> node = ffo::ParseNode(Text(exchange.request, "host"));
  if (!node) return node.failure();
  if (!parts_.links.Send(*node, Relayed{exchange.id, false, Dump(exchange.request)}))
    return os::Failure{"there is no link to its router"};
  exchange.connection.awaited = *node;
  exchange.reply.reset();
  return std::nullopt;
}

void AdminServer::OnRelayed(NodeId from, const Relayed& relayed) {
  const json body = json::parse(relayed.json, nullptr, false);
  if (!body.is_object()) return;
  if (!relayed.is_answer) {
    parts_.links.Send(from, Relayed{relayed.id, true, Dump(parts_.reports.Answer(body))});
    return;
  }
  const auto asker = connections_.find(relayed.id);
  if (asker == connections_.end() || asker->second.awaited != from) return;
  asker->second.awaited.reset();
  Reply(relayed.id, body);
}

os::MaybeFailure AdminServer::Configure(const json& request) {
  const std::optional<admin::Mode> mode = admin::ParseMode(Text(request, "mode"));
  if (!mode) return os::Failure{"unknown mode; use adaptive, fastpath or lowcpu"};
  parts_.pacer.Configure(*mode, Has(request, "realtime", true));
  spdlog::info("mode is now {}", Text(request, "mode"));
  return std::nullopt;
}

}  // namespace freeflow::router
