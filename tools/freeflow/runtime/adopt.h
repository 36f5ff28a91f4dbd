// `freeflow adopt`, which a router starts for a container that CRIU is bringing to its host. Its
// standard input is the tunnel to the container's supervisor.
//
// It becomes two processes. One is the container's new supervisor, and the first of a PID namespace
// in which the container's processes can keep their ids. The other relays their streams.
#pragma once

#include "core/types/result.h"

namespace freeflow::cli {

Result<int> Adopt();

}  // namespace freeflow::cli
