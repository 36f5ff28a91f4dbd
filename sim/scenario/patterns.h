// The patterns of traffic. Each adds a workload's flows to a roster.
#pragma once

#include <optional>
#include <vector>

#include "sim/field/size_distribution.h"
#include "sim/scenario/roster.h"

namespace freeflow::sim {

// Each pattern reads the fields that docs/simulator.md lists for it.
struct Pattern {
  Owner owner;
  std::vector<Node> from;
  std::vector<Node> to;
  uint64_t flows = 1;  // for each pair of hosts
  uint64_t bytes = Flow::kEndless;
  std::optional<uint64_t> rounds;
  std::optional<Picos> every;
  Picos start{};
  Picos stop = kNoTime;
  Picos end = kNoTime;  // that, or the run's
  double load = 0;
  std::optional<SizeDistribution> sizes;
};

// `from` and `to` are paired in order, and the shorter list repeats.
Result<> AddPairs(const Pattern& pattern, Roster& roster);
// Every host in `from` sends to every other in `to`.
Result<> AddEveryPair(const Pattern& pattern, Roster& roster);
Result<> AddPoisson(const Pattern& pattern, Roster& roster);

}  // namespace freeflow::sim
