#include "ffr/admin_server.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "ffo/node_address.h"
#include "ffr/admin/protocol.h"
#include "ffr/json_fields.h"
#include "ffr/os/packet_socket.h"

namespace freeflow::router {

using nlohmann::json;

constexpr const char* kNotInStep =
    "the router has not heard from the orchestrator; run `freeflow up`";

struct AdminServer::Exchange {
  uint64_t id;
  Connection& connection;
  json request;
  std::vector<os::UniqueFd> request_descriptors;
  std::optional<json> reply = json::object();  // none: it comes later
};

AdminServer::AdminServer(Parts parts)
    : parts_(std::move(parts)), orphan_ticker_(parts_.loop, [this] { DropOrphans(); }) {
  parts_.migrations.SetTell(std::bind_front(&AdminServer::Tell, this));
}

os::MaybeFailure AdminServer::Listen(const std::filesystem::path& socket) {
  os::Result<os::UniqueFd> listener = os::Listen(socket, 0600);
  if (!listener) return listener.failure();
  listener_ = parts_.loop.Add(std::move(*listener), [this] { Accept(); });
  if (!listener_) return os::SystemFailure("cannot watch " + socket.string());
  for (const auto& [id, container] : parts_.containers.all()) {
    if (!container.spec.attached) orphans_[container.spec.id] = id;
  }
  orphaned_at_ = Now();
  orphan_ticker_.Start(std::chrono::milliseconds(100));
  return std::nullopt;
}

bool AdminServer::AwaitsSupervisors() const {
  return !orphans_.empty() && Now() - orphaned_at_ < std::chrono::seconds(5);
}

// Its supervisor has ended during the restart, or is stopped and has no program that uses RDMA.
void AdminServer::DropOrphans() {
  std::erase_if(orphans_, [this](const auto& orphan) {
    const Containers::Container& container = *parts_.containers.Find(orphan.second);
    const bool has_ended = admin::IsContainerId(container.spec.claim) &&
                           !admin::IsLocked(parts_.folder.claims() / container.spec.claim);
    if (container.passage.is_closed ||
        (!has_ended && (AwaitsSupervisors() || !container.sessions.empty())))
      return false;
    parts_.containers.Remove(orphan.second);
    return true;
  });
  if (orphans_.empty()) orphan_ticker_.Stop();
}

bool AdminServer::Tell(ContainerId container, json event) {
  const auto found = std::ranges::find(connections_, container,
                                       [](const auto& entry) { return entry.second.container; });
  if (found == connections_.end()) return false;
  event["version"] = admin::kProtocolVersion;
  const std::string text = Dump(event);
  return os::SendPacket(found->second.watch->fd(), std::as_bytes(std::span(text)));
}

void AdminServer::Accept() {
  static const std::string refusal =
      Dump({{"error",
             "the router has no free descriptors; stop a container, or raise its `ulimit -Hn`"}});
  os::UniqueFd connection = parts_.loop.Accept(listener_->fd(), std::as_bytes(std::span(refusal)));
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
  if (const std::optional<ContainerId> container =
          std::exchange(connections_.at(id).container, std::nullopt)) {
    parts_.migrations.Forget(*container);
    parts_.containers.Remove(*container);
  }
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
  if (op == "attach") return Attach(exchange);
  if (op == "readdress") return Readdress(exchange);
  if (op == "cut_off") return ListCutOff(exchange);
  if (op == "configure") return Configure(request);
  if (op == "tunnel" || op == "hand_over") return Divert(exchange, op);
  if (exchange.connection.container &&
      parts_.migrations.Serve(*exchange.connection.container, request)) {
    exchange.reply.reset();
    return std::nullopt;
  }
  if (request.contains("host")) return Relay(exchange);
  exchange.reply = Answer(request);
  return std::nullopt;
}

json AdminServer::Answer(const json& request) {
  if (Has(request, "op", "migrate")) return parts_.migrations.Order(request);
  if (Has(request, "op", "migration")) return parts_.migrations.Progress(request);
  return parts_.reports.Answer(request);
}

// The connection turns to another protocol.
os::MaybeFailure AdminServer::Divert(Exchange& exchange, const std::string& op) {
  if (exchange.connection.container) return os::Failure{"this connection has a container"};
  DropOrphans();
  const bool changes_network = Has(exchange.request, "soft", parts_.reports.nic != "soft");
  if (os::MaybeFailure failure =
          op == "tunnel" ? std::nullopt : parts_.handover.Check(changes_network))
    return failure;
  (*exchange.reply)["shards"] = parts_.shards.size();
  Reply(exchange.id, *std::exchange(exchange.reply, std::nullopt));
  const auto connection = connections_.extract(exchange.id);
  if (!connection) return std::nullopt;
  if (op == "tunnel") {
    parts_.tunnels.Open(NodeId{Number(exchange.request, "to")},
                        std::move(connection.mapped().watch));
  } else {
    parts_.handover.Start(std::move(connection.mapped().watch),
                          Has(exchange.request, "force", true));
  }
  return std::nullopt;
}

os::Result<ContainerId> AdminServer::Enrol(const ContainerSpec& spec, const json& request) {
  if (const auto orphan = orphans_.extract(spec.id)) return orphan.mapped();
  if (!request.contains("move")) return parts_.containers.Add(spec);
  os::Result<ContainerId> container = parts_.containers.Add(spec, Containers::Entry::kArriving);
  if (container) parts_.migrations.Expect(*container, request["move"]);
  return container;
}

os::MaybeFailure AdminServer::Join(Exchange& exchange) {
  if (exchange.connection.container) return os::Failure{"this connection has a container already"};
  const os::Result<ContainerSpec> spec = ReadSpec(exchange.request);
  if (!spec) return spec.failure();
  if (!parts_.reports.follower.in_step()) {
    exchange.reply = json{{"not_yet", kNotInStep}};
    return std::nullopt;
  }
  if (spec->own_network && parts_.containers.NetworkOf(spec->tenant).empty() &&
      exchange.request_descriptors.empty()) {
    // After a restart, the supervisors that join again bring their tenants' networks.
    exchange.reply = AwaitsSupervisors() ? json{{"not_yet", "the router has just been replaced"}}
                                         : json{{"needs_network", true}};
    return std::nullopt;
  }
  const os::Result<ContainerId> container = Enrol(*spec, exchange.request);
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
                                  : "; that needs root, and `modprobe -a vxlan nf_tables`");
        Reply(id, std::move(reply), parts_.containers.NetworkOf(tenant));
      });
  return std::nullopt;
}

os::MaybeFailure AdminServer::Attach(Exchange& exchange) const {
  const std::string id = Text(exchange.request, "id");
  // Without the policy, it would run unchecked.
  if (parts_.reports.follower.in_step() || !parts_.attachments.HasRecord(id))
    return parts_.attachments.Follow(id);
  exchange.reply = json{{"not_yet", kNotInStep}};
  return std::nullopt;
}

os::MaybeFailure AdminServer::Readdress(Exchange& exchange) {
  if (!exchange.connection.container) return os::Failure{"this connection has no container"};
  ContainerSpec spec;
  if (os::MaybeFailure failure = ReadAddresses(exchange.request, spec)) return failure;
  return parts_.containers.Readdress(*exchange.connection.container, spec.addresses,
                                     spec.interface);
}

os::MaybeFailure AdminServer::ListCutOff(Exchange& exchange) const {
  if (!exchange.connection.container) return os::Failure{"this connection has no container"};
  std::optional<Gid> cursor = ffo::ParseAddress(Text(exchange.request, "from")).value_or(Gid{});
  json& addresses = (*exchange.reply)["addresses"] = json::array();
  for (const Gid& address :
       parts_.containers.ListCutOffFrom(*exchange.connection.container, cursor))
    addresses.push_back(ffo::FormatAddress(address));
  if (cursor) (*exchange.reply)["next"] = ffo::FormatAddress(*cursor);
  return std::nullopt;
}

void AdminServer::OnFiltersChanged(const std::set<TenantId>& tenants) {
  if (tenants.empty()) return;
  for (const auto& [id, container] : parts_.containers.all()) {
    if (container.spec.own_network && tenants.contains(container.tenant))
      Tell(id, {{"event", "filter"}});
  }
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
    parts_.links.Send(from, Relayed{relayed.id, true, Dump(Answer(body))});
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
  parts_.shards.Configure(*mode, Has(request, "realtime", true));
  spdlog::info("mode is now {}", Text(request, "mode"));
  return std::nullopt;
}

}  // namespace freeflow::router
