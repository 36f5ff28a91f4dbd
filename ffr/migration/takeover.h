// The new router's side of `freeflow restart`.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "ffo/base/service/daemon.h"
#include "ffr/cluster/follower.h"
#include "ffr/migration/handover_link.h"
#include "ffr/migration/target_end.h"

namespace freeflow::router {

class Takeover {
 public:
  struct Handlers {
    // The old router has let go of its sockets.
    std::function<Result<>()> open_for_business;
    // The last. The time is the blackout's.
    std::function<void(const Result<Duration>&)> on_end;
  };

  Takeover(MigrationEnd::Parts parts, const Follower& follower, admin::Daemon& daemon,
           Handlers handlers);
  ~Takeover();
  Takeover(const Takeover&) = delete;
  Takeover& operator=(const Takeover&) = delete;

  Result<> Start(bool is_soft);

 private:
  // From one of the old router's shards.
  struct Part {
    std::optional<std::string> specs;
    std::optional<std::string> plan;
    std::shared_ptr<TargetEnd> target_end;
  };

  void Send(uint32_t shard, const migration::Message& message);
  void OnPacket(HandoverLink::Packet packet);
  void OnProgress(const MigrationEnd::Progress& progress);
  // It needs the policy and the directory too.
  void ExpectIfInStep();
  void Fail(const std::string& why);

  MigrationEnd::Parts parts_;
  const Follower& follower_;
  admin::Daemon& daemon_;
  Handlers handlers_;
  std::unique_ptr<HandoverLink> link_;
  Ticker ticker_;
  Time deadline_{};
  std::vector<Part> migrations_;
  // How many of them have come that far.
  size_t prepared_ = 0;
  size_t ready_ = 0;
  size_t moved_ = 0;
  std::optional<Time> stopped_at_;  // from the commit on
};

}  // namespace freeflow::router
