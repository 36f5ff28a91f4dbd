// The entry of `--nic soft` in the table of backends.
#pragma once

#include "backends/interface/backend.h"

namespace freeflow::soft {

// In a cluster, its NICs are NetworkNics (soft_nic.h).
extern const backend::Backend kBackend;

}  // namespace freeflow::soft
