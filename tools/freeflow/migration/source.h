// A supervisor carries out an order to migrate its container.
//
// To a host on the same machine, the processes stay as they are and only change routers. To any
// other, CRIU freezes them here, and `freeflow adopt` starts them again there.
#pragma once

#include <optional>

#include "tools/freeflow/container/residence.h"
#include "tools/freeflow/migration/tunnel.h"

namespace freeflow::cli {

// Returns the tunnel to the command if that has left this machine. Then it has no enrolment here.
std::optional<Tunnel> MigrateAway(Residence& residence, pid_t command, const admin::Migrate& order);

}  // namespace freeflow::cli
