// Watches the shards' loads, and moves containers off one that stays saturated.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ffr/balance/choice.h"
#include "ffr/balance/shard_move.h"

namespace freeflow::router::balance {

class Balancer {
 public:
  Balancer(MigrationEnd::Parts parts, const ffo::PolicyGrants& grants)
      : parts_(parts), grants_(grants), ticker_(parts.loop, [this] { Review(); }) {}

  bool works() const { return ticker_.works(); }
  // The containers' folders are this router's.
  void Start();

 private:
  using Group = std::vector<ContainerId>;

  std::vector<double> TakeLoads();
  std::vector<Group> FindGroups() const;
  double WorkOf(const Containers::Container& container) const;
  Result<> CheckHarmless(const Group& group) const;
  Result<> CheckUnchanged(const Group& group) const;
  void Review();
  void Move(const Group& group, uint32_t to);

  MigrationEnd::Parts parts_;
  const ffo::PolicyGrants& grants_;
  Ticker ticker_;
  Time sampled_at_{};
  std::vector<Duration> busy_;            // by shard
  std::map<ContainerId, double> work_;    // since each came; only while a shard is saturated
  std::map<ContainerId, Time> tried_at_;  // lately
  std::optional<ShardMove> move_;
  bool is_moving_ = false;
};

}  // namespace freeflow::router::balance
