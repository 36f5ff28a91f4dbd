// The flows that have finished, each beside the time that it would take on an idle fabric, and
// the iterations of jobs that have finished.
#pragma once

#include <vector>

#include "sim/engine/run.h"

namespace freeflow::sim {

struct Completion {
  uint32_t flow;
  Picos time;
  Picos standalone;

  double slowdown() const { return roce::SecondsIn(time) / roce::SecondsIn(standalone); }
};

// In the order of their ends.
std::vector<Completion> CompletionsOf(const Scenario& scenario, const Observations& seen);

// From the end of the one before until all ranks have finished this one.
struct Iteration {
  Picos start;
  Picos end;
};

std::vector<Iteration> IterationsOf(const Workload& workload, const Observations& seen);

}  // namespace freeflow::sim
