// `freeflow agent`: serves the library's usual socket in a guest, and passes its requests to the
// host with their memory pinned.
//
// It is two processes that share their descriptors, and with those the pins and the lifelines. If
// either ends, the other greets the host anew. Nothing is released before the host has answered.
#pragma once

#include "core/types/result.h"

namespace freeflow::vm {

// Returns only if it cannot start.
Result<int> RunAgent();

}  // namespace freeflow::vm
