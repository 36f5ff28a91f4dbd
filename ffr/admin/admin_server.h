// Serves the admin protocol (ffr/protocol/protocol.h) on the router's socket.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ffr/admin/admin_reports.h"
#include "ffr/admin/attachments.h"
#include "ffr/migration/handover.h"
#include "ffr/migration/migrations.h"
#include "ffr/migration/tunnels.h"

namespace freeflow::router {

template <typename Request>
concept MigrationRequest = requires(Migrations& migrations, const Request& request) {
  migrations.Serve(ContainerId{}, request);
};

class AdminServer {
 public:
  struct Parts {
    EventLoop& loop;
    const admin::HostFolder& folder;
    Containers& containers;
    Attachments& attachments;
    Shards& shards;
    PeerLinks& links;
    Migrations& migrations;
    Tunnels& tunnels;
    Handover& handover;
    const AdminReports& reports;
    std::function<void()> stop;
  };

  explicit AdminServer(Parts parts);

  // The containers that are there already wait for their supervisors to join again.
  Result<> Listen(const std::filesystem::path& socket);
  bool is_listening() const { return listener_ != nullptr; }
  // A request that another router has passed on, or the answer to one of this router's.
  void OnRelayed(NodeId from, const Relayed& relayed);
  // Has the supervisors of those tenants' containers ask again whom their IP may not reach.
  void OnFiltersChanged(const std::set<TenantId>& tenants);

 private:
  struct Connection {
    std::unique_ptr<EventLoop::Watch> watch;
    std::optional<ContainerId> container;  // the one that lasts as long as this connection
    std::optional<NodeId> awaited;
  };
  struct Exchange;
  struct Handler;

  void Accept();
  void OnPacket(uint64_t id);
  void Reply(uint64_t id, nlohmann::json reply, std::span<const int> descriptors = {});
  void Close(uint64_t id);
  bool Tell(ContainerId container, nlohmann::json event);
  void DropOrphans();
  bool AwaitsSupervisors() const;

  static const Handler* FindHandler(const nlohmann::json& request);
  Result<> Dispatch(Exchange& exchange);
  Result<> Relay(Exchange& exchange);
  Result<> Serve(Exchange& exchange, const admin::Status& request) const;
  Result<> Serve(Exchange& exchange, const admin::ListConnections& request) const;
  Result<> Serve(Exchange& exchange, const admin::Migrate& request) const;
  Result<> Serve(Exchange& exchange, const admin::FollowMigration& request) const;
  Result<> Serve(Exchange& exchange, const admin::Stop& request) const;
  Result<> Serve(Exchange& exchange, const admin::Configure& request) const;
  Result<> Serve(Exchange& exchange, const admin::Attach& request) const;
  Result<> Serve(Exchange& exchange, const admin::Join& request);
  Result<> Serve(Exchange& exchange, const admin::HandOver& request);
  Result<> Serve(Exchange& exchange, const admin::OpenTunnel& request);
  Result<> Serve(Exchange& exchange, const admin::Readdress& request) const;
  Result<> Serve(Exchange& exchange, const admin::ListCutOff& request) const;
  // A supervisor's request about the migration of its container.
  template <MigrationRequest Request>
  Result<> Serve(Exchange& exchange, const Request& request) const;
  Result<ContainerId> Enrol(const ContainerSpec& spec, const admin::Join& request);
  std::unique_ptr<EventLoop::Watch> Divert(Exchange& exchange);

  Parts parts_;
  std::unique_ptr<EventLoop::Watch> listener_;
  std::map<uint64_t, Connection> connections_;
  uint64_t last_id_ = 0;
  std::map<std::string, ContainerId> orphans_;  // by their secrets
  Time orphaned_at_{};
  Ticker orphan_ticker_;
};

}  // namespace freeflow::router
