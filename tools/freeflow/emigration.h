// A supervisor carries out an order to move its container.
//
// To a host on the same machine, the processes stay as they are and only change routers. To any
// other, CRIU freezes them here, and `freeflow adopt` starts them again there.
#pragma once

#include <optional>

#include "tools/freeflow/supervisor.h"
#include "tools/freeflow/tunnel.h"

namespace freeflow::cli {

// Returns the tunnel to the command if that has left this machine. Then it has no enrolment here.
std::optional<Tunnel> Emigrate(Residence& residence, pid_t command, const nlohmann::json& order);

}  // namespace freeflow::cli
