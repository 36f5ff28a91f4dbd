// Training jobs: iterations of compute steps and collectives, as flows and the gates between them.
#pragma once

#include <optional>
#include <vector>

#include "sim/scenario/roster.h"

namespace freeflow::sim {

enum class Collective : uint8_t { kAllReduce, kAllGather, kReduceScatter, kAllToAll };
inline const std::vector<std::string_view> kCollectiveNames = {"all-reduce", "all-gather",
                                                               "reduce-scatter", "all-to-all"};

// Each rank computes, and then takes part in the collective.
struct Step {
  Picos compute{};
  std::optional<Collective> collective;
  uint64_t bytes = 0;  // of a rank's whole buffer
  // The ranks form groups of this size, whose members are `stride` apart.
  std::optional<uint32_t> group;
  uint32_t stride = 1;
  std::optional<uint32_t> rings;
  std::vector<size_t> after;  // earlier steps
};

struct TrainingJob {
  Owner owner;
  std::vector<Node> ranks;
  std::vector<Step> steps;
  uint64_t iterations = 1;
  Picos start{};
};

// The failure's message is about that step.
Result<> CheckStep(const Step& step, size_t ranks);
Result<> AddJob(const TrainingJob& job, Roster& roster);

}  // namespace freeflow::sim
