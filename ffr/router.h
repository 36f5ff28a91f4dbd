// The router: puts its parts together, and passes on what the orchestrator and other routers say.
#pragma once

#include <memory>

#include "ffo/base/service/daemon.h"
#include "ffr/admin/admin_server.h"
#include "ffr/balance/balancer.h"
#include "ffr/container/host_limit.h"
#include "ffr/direct/reclaimer.h"
#include "ffr/metrics/metrics_socket.h"
#include "ffr/metrics/router_metrics.h"
#include "ffr/migration/takeover.h"

namespace freeflow::router {

class Router {
 public:
  // The caller holds the folder's lock, unless the daemon takes over. It outlives the router.
  static Result<std::unique_ptr<Router>> Start(admin::Daemon& daemon);
  ~Router();

  // Says that the daemon is ready once commands can connect. Returns after `freeflow down`, SIGTERM
  // or SIGINT, or with a failure.
  Result<> Run();

 private:
  Router(admin::Daemon& daemon, NodeId self, std::unique_ptr<EventLoop> loop);

  Result<> OpenForBusiness();
  Result<> ServeMetrics();
  void OnTakenOver(const Result<Duration>& blackout);
  void SayReady();
  void OnContact(NodeId node, bool reachable);
  void OnFrame(NodeId from, const Frame& frame);
  records::Usage OnUpdate(const api::Update& update, Time arrived_at);
  // On Kubernetes: for how long the profiles are known to be the latest.
  void TrustProfilesFor(Duration time);

  admin::Daemon& daemon_;
  admin::HostFolder folder_;
  std::unique_ptr<EventLoop> loop_;
  Janitor janitor_;
  Directory directory_;
  ffo::PolicyGrants grants_;
  Time policy_learned_at_{};
  PeerLinks links_;
  Shards shards_;
  Containers containers_;
  Follower follower_;
  HostLimit host_limit_;
  AdminReports reports_;
  Migrations migrations_;
  Attachments attachments_;
  Tunnels tunnels_;
  Handover handover_;
  balance::Balancer balancer_;
  Reclaimer reclaimer_;
  AdminServer admin_;
  Snapshot snapshot_;
  std::unique_ptr<metrics::HttpServer> http_;
  std::optional<MetricsSocket> metrics_socket_;
  std::unique_ptr<EventLoop::Watch> signals_;

  std::optional<Takeover> takeover_;
  Ticker metrics_retry_;
  Ticker profiles_expiry_;
  Time ready_at_{};
  bool stopping_ = false;
  Result<> taken_over_;
};

}  // namespace freeflow::router
