// `freeflow sim run`: hands over to the simulator's own program.
#pragma once

#include "ffr/os/result.h"
#include "sim/request.h"

namespace freeflow::cli {

// Returns only on failure.
os::Result<int> Simulate(sim::Request request);

}  // namespace freeflow::cli
