// `freeflow sim run`: hands over to the simulator's own program.
#pragma once

#include "core/types/result.h"
#include "sim/request/request.h"

namespace freeflow::cli {

// Returns only on failure.
Result<int> Simulate(sim::Request request);

}  // namespace freeflow::cli
