// `freeflow agent`: serves the library's usual socket in a guest, and passes its requests to the
// host with their memory pinned.
//
// If its keeper ends, it greets the host anew, and releases nothing before the host has answered.
#pragma once

#include "core/types/result.h"

namespace freeflow::vm {

// Returns only if it cannot start.
Result<int> RunAgent();

}  // namespace freeflow::vm
