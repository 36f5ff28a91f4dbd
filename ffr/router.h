// The router: one shard on the host's NIC, and the loop that feeds it time and I/O.
#pragma once

#include <array>
#include <memory>

#include "core/shard.h"
#include "ffr/admin/daemon.h"
#include "ffr/admin_server.h"
#include "ffr/host_nic.h"
#include "ffr/port_counters.h"
#include "ffr/router_metrics.h"
#include "ffr/takeover.h"

namespace freeflow::router {

class Router final : private Host {
 public:
  // The caller holds the folder's lock, unless the daemon takes over. It outlives the router.
  static os::Result<std::unique_ptr<Router>> Start(admin::Daemon& daemon);
  ~Router();

  // Says that the daemon is ready once commands can connect. Returns after `freeflow down`, SIGTERM
  // or SIGINT, or with a failure.
  os::MaybeFailure Run();

 private:
  Router(admin::Daemon& daemon, NodeId self, std::unique_ptr<EventLoop> loop,
         std::unique_ptr<HostNic> nic, std::unique_ptr<SchedulingPolicy> policy);

  os::MaybeFailure OpenForBusiness();
  os::MaybeFailure ServeMetrics();
  void OnTakenOver(const os::Result<Duration>& blackout);
  void SayReady();
  void OnContact(NodeId node, bool reachable);
  void OnFrame(NodeId from, const Frame& frame);
  records::Usage OnUpdate(const api::Update& update, Time arrived_at);

  void CheckDescriptors();
  void Sleep(Time now, Time until);

  uint64_t Random() override;
  std::optional<NodeId> Locate(TenantId tenant, const Gid& address) override;
  std::span<const NodeId> NodesOf(TenantId tenant) override;
  std::optional<nic::Address> PortOf(NodeId node) override;
  void Send(NodeId to, const peer::Message& message) override;
  bool WriteEvent(ContextId context, ChannelHandle channel,
                  std::span<const std::byte> record) override;

  admin::Daemon& daemon_;
  admin::HostFolder folder_;
  std::unique_ptr<EventLoop> loop_;
  Janitor janitor_;
  std::unique_ptr<HostNic> nic_;
  Directory directory_;
  Entitlements entitlements_;
  Time policy_learned_at_{};
  PeerLinks links_;
  std::unique_ptr<SchedulingPolicy> policy_;
  Shard shard_;
  Pacer pacer_;
  Containers containers_;
  Follower follower_;
  PortCounters port_counters_;
  AdminReports reports_;
  Migrations migrations_;
  Attachments attachments_;
  Tunnels tunnels_;
  Handover handover_;
  AdminServer admin_;
  Census census_;
  std::unique_ptr<metrics::HttpServer> http_;
  std::unique_ptr<EventLoop::Watch> signals_;

  std::optional<Takeover> takeover_;
  Ticker metrics_retry_;
  Time ready_at_{};
  bool stopping_ = false;
  os::MaybeFailure failure_;

  Time last_io_{};
  Time next_io_check_{};
  std::array<uint64_t, 32> random_{};
  size_t random_left_ = 0;
};

}  // namespace freeflow::router
