// Serves the admin protocol (admin/protocol.h) on the router's socket.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ffr/admin_reports.h"
#include "ffr/attachments.h"
#include "ffr/handover.h"
#include "ffr/migrations.h"
#include "ffr/tunnels.h"

namespace freeflow::router {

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
  os::MaybeFailure Listen(const std::filesystem::path& socket);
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

  void Accept();
  void OnPacket(uint64_t id);
  void Reply(uint64_t id, nlohmann::json reply, std::span<const int> descriptors = {});
  void Close(uint64_t id);
  os::MaybeFailure Serve(Exchange& exchange);
  os::MaybeFailure Join(Exchange& exchange);
  os::MaybeFailure Attach(Exchange& exchange) const;
  os::MaybeFailure Readdress(Exchange& exchange);
  os::MaybeFailure ListCutOff(Exchange& exchange) const;
  os::MaybeFailure Relay(Exchange& exchange);
  os::MaybeFailure Divert(Exchange& exchange, const std::string& op);
  os::Result<ContainerId> Enrol(const ContainerSpec& spec, const nlohmann::json& request);
  nlohmann::json Answer(const nlohmann::json& request);
  bool Tell(ContainerId container, nlohmann::json event);
  void DropOrphans();
  bool AwaitsSupervisors() const;
  os::MaybeFailure Configure(const nlohmann::json& request);

  Parts parts_;
  std::unique_ptr<EventLoop::Watch> listener_;
  std::map<uint64_t, Connection> connections_;
  uint64_t last_id_ = 0;
  std::map<std::string, ContainerId> orphans_;  // by their secrets
  Time orphaned_at_{};
  Ticker orphan_ticker_;
};

}  // namespace freeflow::router
