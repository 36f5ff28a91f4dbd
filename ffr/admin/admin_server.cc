#include "ffr/admin/admin_server.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "ffo/base/host/host_folder.h"
#include "ffo/base/host/settings.h"
#include "ffo/base/names/node_address.h"
#include "ffo/base/os/packet_socket.h"
#include "ffo/base/os/system_failure.h"
#include "ffr/protocol/protocol.h"

namespace freeflow::router {

using admin::Dump;
using nlohmann::json;

constexpr const char* kNotInStep =
    "the router has not heard from the orchestrator; run `freeflow up`";

struct AdminServer::Exchange {
  uint64_t id;
  Connection* connection;  // null if another router has passed the request on
  json request;
  std::vector<os::UniqueFd> request_descriptors;
  std::optional<json> reply = json::object();  // none: it comes later, or never

  Result<> Answer(Result<json> fields) {
    if (!fields) return fields.error();
    reply = std::move(*fields);
    return {};
  }
};

struct AdminServer::Handler {
  enum class Caller : uint8_t {
    kAnyHost,     // the request may name the `host` that is to answer
    kAnyVersion,  // on this host
    kThisHost,
    kNewcomer,    // a connection that has no container
    kSupervisor,  // a connection that has one
  };

  template <typename Request>
  static constexpr Handler For(Caller caller) {
    return {Request::kOp, caller, [](AdminServer& server, Exchange& exchange) -> Result<> {
              const Result<Request> request = admin::Parse<Request>(exchange.request);
              return request ? server.Serve(exchange, *request) : request.error();
            }};
  }

  const char* op;
  Caller caller;
  Result<> (*serve)(AdminServer& server, Exchange& exchange);
};

const AdminServer::Handler* AdminServer::FindHandler(const json& request) {
  using enum Handler::Caller;
  static constexpr std::array kHandlers = {
      Handler::For<admin::Status>(kAnyHost),
      Handler::For<admin::ListConnections>(kAnyHost),
      Handler::For<admin::Migrate>(kAnyHost),
      Handler::For<admin::FollowMigration>(kAnyHost),
      Handler::For<admin::Stop>(kAnyVersion),
      Handler::For<admin::Configure>(kThisHost),
      Handler::For<admin::Attach>(kThisHost),
      Handler::For<admin::Join>(kNewcomer),
      Handler::For<admin::HandOver>(kNewcomer),
      Handler::For<admin::OpenTunnel>(kNewcomer),
      Handler::For<admin::Readdress>(kSupervisor),
      Handler::For<admin::ListCutOff>(kSupervisor),
      Handler::For<admin::StartMigration>(kSupervisor),
      Handler::For<admin::CancelMigration>(kSupervisor),
      Handler::For<admin::DecideMigration>(kSupervisor),
      Handler::For<admin::ReportMigration>(kSupervisor),
  };
  const json op = request.value("op", json());
  const auto found =
      std::ranges::find_if(kHandlers, [&](const Handler& row) { return op == row.op; });
  return found == kHandlers.end() ? nullptr : &*found;
}

AdminServer::AdminServer(Parts parts)
    : parts_(std::move(parts)), orphan_ticker_(parts_.loop, [this] { DropOrphans(); }) {
  parts_.migrations.SetTell(std::bind_front(&AdminServer::Tell, this));
}

Result<> AdminServer::Listen(const std::filesystem::path& socket) {
  Result<os::UniqueFd> listener = os::Listen(socket, 0600);
  if (!listener) return listener.error();
  listener_ = parts_.loop.Add(std::move(*listener), [this] { Accept(); });
  if (!listener_) return os::SystemFailure("cannot watch " + socket.string());
  for (const auto& [id, container] : parts_.containers.all()) {
    if (!container.spec.attached) orphans_[container.spec.id] = id;
  }
  orphaned_at_ = Now();
  orphan_ticker_.Start(std::chrono::milliseconds(100));
  return {};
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
    if (container.admission.is_closed ||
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
  Exchange exchange{id, &connection, json::parse(text, text + packet.bytes.size(), nullptr, false),
                    std::move(packet.descriptors)};
  if (const Result<> served = Dispatch(exchange); !served)
    exchange.reply = json{{"error", served.error().message}};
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

Result<> AdminServer::Dispatch(Exchange& exchange) {
  using enum Handler::Caller;
  const json& request = exchange.request;
  if (!request.is_object()) return Failure{"the request is not a JSON object"};
  const Handler* handler = FindHandler(request);
  if (request.value("version", json()) != admin::kProtocolVersion &&
      (handler == nullptr || handler->caller != kAnyVersion))
    return Failure{"the router is of another version; run `freeflow down`, then try again"};
  if (handler == nullptr || (exchange.connection == nullptr && handler->caller != kAnyHost))
    return Failure{"the router does not know that request"};
  if (handler->caller == kAnyHost && exchange.connection != nullptr && request.contains("host"))
    return Relay(exchange);
  if (handler->caller == kNewcomer && exchange.connection->container)
    return Failure{"this connection has a container already"};
  if (handler->caller == kSupervisor && !exchange.connection->container)
    return Failure{"this connection has no container"};
  return handler->serve(*this, exchange);
}

Result<> AdminServer::Serve(Exchange& exchange, const admin::Status& request) const {
  return exchange.Answer(parts_.reports.Answer(request));
}

Result<> AdminServer::Serve(Exchange& exchange, const admin::ListConnections& request) const {
  return exchange.Answer(parts_.reports.Answer(request));
}

Result<> AdminServer::Serve(Exchange& exchange, const admin::Migrate& request) const {
  return exchange.Answer(parts_.migrations.Order(request));
}

Result<> AdminServer::Serve(Exchange& exchange, const admin::FollowMigration& request) const {
  return exchange.Answer(parts_.migrations.Follow(request));
}

template <MigrationRequest Request>
Result<> AdminServer::Serve(Exchange& exchange, const Request& request) const {
  exchange.reply.reset();
  parts_.migrations.Serve(*exchange.connection->container, request);
  return {};
}

Result<> AdminServer::Serve(Exchange& /*exchange*/, const admin::Stop& /*request*/) const {
  parts_.stop();
  return {};
}

// Replies, and gives up the connection for another protocol. Null if it has closed.
std::unique_ptr<EventLoop::Watch> AdminServer::Divert(Exchange& exchange) {
  Reply(exchange.id, *std::exchange(exchange.reply, std::nullopt));
  const auto connection = connections_.extract(exchange.id);
  return connection ? std::move(connection.mapped().watch) : nullptr;
}

Result<> AdminServer::Serve(Exchange& exchange, const admin::HandOver& request) {
  DropOrphans();
  RETURN_IF_ERROR(parts_.handover.Check(request.soft != parts_.shards.rails().uses_streams()));
  exchange.reply = json{{"shards", parts_.shards.size()}};
  if (auto watch = Divert(exchange)) parts_.handover.Start(std::move(watch), request.force);
  return {};
}

Result<> AdminServer::Serve(Exchange& exchange, const admin::OpenTunnel& request) {
  if (auto watch = Divert(exchange)) parts_.tunnels.Open(NodeId{request.to}, std::move(watch));
  return {};
}

Result<ContainerId> AdminServer::Enrol(const ContainerSpec& spec, const admin::Join& request) {
  if (const auto orphan = orphans_.extract(spec.id)) return orphan.mapped();
  if (!request.move) return parts_.containers.Add(spec);
  Result<ContainerId> container = parts_.containers.Add(spec, Containers::Entry::kArriving);
  if (container) parts_.migrations.Expect(*container, *request.move);
  return container;
}

Result<> AdminServer::Serve(Exchange& exchange, const admin::Join& request) {
  Result<ContainerSpec> spec = ReadSpec(request);
  if (!spec) return spec.error();
  spec->confined |= request.can_confine && parts_.shards[0].shard().capabilities().lends_queues;
  if (!parts_.reports.follower.in_step()) {
    exchange.reply = json{{"not_yet", kNotInStep}};
    return {};
  }
  if (spec->own_network && parts_.containers.NetworkOf(spec->tenant).empty() &&
      exchange.request_descriptors.empty()) {
    // After a restart, the supervisors that join again bring their tenants' networks.
    exchange.reply = AwaitsSupervisors() ? json{{"not_yet", "the router has just been replaced"}}
                                         : json{{"needs_network", true}};
    return {};
  }
  const Result<ContainerId> container = Enrol(*spec, request);
  if (!container) return container.error();
  exchange.connection->container = *container;
  exchange.reply = json{{"confined", spec->confined}};
  if (!spec->own_network) return {};

  exchange.reply.reset();
  parts_.containers.ProvideNetwork(
      *spec, std::move(exchange.request_descriptors),
      [this, id = exchange.id, tenant = spec->tenant,
       confined = spec->confined](const Result<>& provided) {
        if (!connections_.contains(id)) return;
        json reply = {{"confined", confined}, {"mtu", parts_.containers.mtu()}};
        if (!provided)
          reply["warning"] = "ordinary IP will not reach other hosts: " + provided.error().message +
                             (provided.error().code == EEXIST
                                  ? "; give hosts that share a machine different --advertise ports"
                                  : "; that needs root, and `modprobe -a vxlan nf_tables`");
        Reply(id, std::move(reply), parts_.containers.NetworkOf(tenant));
      });
  return {};
}

Result<> AdminServer::Serve(Exchange& exchange, const admin::Attach& request) const {
  // Without the policy, it would run unchecked.
  if (parts_.reports.follower.in_step() || !parts_.attachments.HasRecord(request.id))
    return parts_.attachments.Follow(request.id);
  exchange.reply = json{{"not_yet", kNotInStep}};
  return {};
}

Result<> AdminServer::Serve(Exchange& exchange, const admin::Readdress& request) const {
  const Result<Addresses> addresses = ReadAddresses(request);
  if (!addresses) return addresses.error();
  return parts_.containers.Readdress(*exchange.connection->container, *addresses,
                                     request.interface);
}

Result<> AdminServer::Serve(Exchange& exchange, const admin::ListCutOff& request) const {
  std::optional<Gid> cursor = ffo::ParseAddress(request.from).value_or(Gid{});
  json& addresses = (*exchange.reply)["addresses"] = json::array();
  for (const Gid& address :
       parts_.containers.ListCutOffFrom(*exchange.connection->container, cursor))
    addresses.push_back(ffo::FormatAddress(address));
  if (cursor) (*exchange.reply)["next"] = ffo::FormatAddress(*cursor);
  return {};
}

void AdminServer::OnFiltersChanged(const std::set<TenantId>& tenants) {
  if (tenants.empty()) return;
  for (const auto& [id, container] : parts_.containers.all()) {
    if (container.spec.own_network && tenants.contains(container.tenant))
      Tell(id, {{"event", admin::kFilterEvent}});
  }
}

Result<> AdminServer::Relay(Exchange& exchange) {
  const Result<std::string> host = admin::Parse<std::string>(exchange.request["host"]);
  const Result<NodeId> node = host ? ffo::ParseNode(*host) : host.error();
  if (!node) return node.error();
  if (!parts_.links.Send(*node, Relayed{exchange.id, false, Dump(exchange.request)}))
    return Failure{"there is no link to its router"};
  exchange.connection->awaited = *node;
  exchange.reply.reset();
  return {};
}

void AdminServer::OnRelayed(NodeId from, const Relayed& relayed) {
  const json body = json::parse(relayed.json, nullptr, false);
  if (!body.is_object()) return;
  if (!relayed.is_answer) {
    Exchange exchange{relayed.id, nullptr, body};
    const Result<> served = Dispatch(exchange);
    const json reply = served ? *exchange.reply : json{{"error", served.error().message}};
    parts_.links.Send(from, Relayed{relayed.id, true, Dump(reply)});
    return;
  }
  const auto asker = connections_.find(relayed.id);
  if (asker == connections_.end() || asker->second.awaited != from) return;
  asker->second.awaited.reset();
  Reply(relayed.id, body);
}

Result<> AdminServer::Serve(Exchange& /*exchange*/, const admin::Configure& request) const {
  const std::optional<admin::Mode> mode = admin::ParseMode(request.mode);
  if (!mode) return Failure{"unknown mode; use adaptive, fastpath or lowcpu"};
  parts_.shards.Configure(*mode, request.realtime);
  spdlog::info("mode is now {}", request.mode);
  return {};
}

}  // namespace freeflow::router
