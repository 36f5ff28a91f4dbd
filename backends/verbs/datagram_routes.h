// The address handle for each port that datagrams go to.
//
// A handle fixes the peer's MAC address and this port's GID slot, and either can change. A handle
// that is in use is therefore made anew every few seconds, while the old one goes on serving.
#pragma once

#include <deque>
#include <map>
#include <memory>

#include "backends/verbs/config.h"
#include "backends/verbs/device/owned.h"
#include "backends/verbs/peer_jobs.h"

namespace freeflow::verbs {

class DatagramRoutes {
 public:
  // A send holds its handle until it has completed.
  using Handle = std::shared_ptr<ibv_ah>;

  struct Route {
    Handle handle;
    // There is no handle yet, but one may come. Otherwise, without one, the peer is absent.
    bool is_coming = false;
    Time asked_at{};
  };

  DatagramRoutes(const Config& config, PeerJobs& jobs, ibv_pd* pd)
      : config_(config), jobs_(jobs), pd_(pd) {}

  const Route& To(const nic::Address& peer, Time now);
  // This port has changed, so no handle is of use any more.
  void Clear() { routes_.clear(); }

 private:
  void Resolve(const std::shared_ptr<Route>& route, const nic::Address& peer, Time now);

  const Config& config_;
  PeerJobs& jobs_;
  ibv_pd* pd_;
  std::map<std::pair<Gid, uint16_t>, std::shared_ptr<Route>> routes_;
};

}  // namespace freeflow::verbs
