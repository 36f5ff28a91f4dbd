// The router's answers to Status and ListConnections (ffr/protocol/protocol.h).
#pragma once

#include "ffo/base/host/settings.h"
#include "ffr/cluster/follower.h"
#include "ffr/container/containers.h"
#include "ffr/peers/peer_links.h"

namespace freeflow::router {

struct AdminReports {
  nlohmann::json Answer(const admin::Status& request) const;
  nlohmann::json Answer(const admin::ListConnections& request) const;
  // Of all shards together, and of the one that has waited longest for the host's limit.
  Duration Busy() const;
  Duration Throttled() const;

  const Shards& shards;
  const Containers& containers;
  const Directory& directory;
  const Follower& follower;
  const PeerLinks& links;
  const Time& policy_learned_at;
  admin::Settings settings;
  bool is_service;
  std::optional<Duration> restart_blackout;  // if this router has taken over from another
};

}  // namespace freeflow::router
