// The agent's second process. The two share their descriptors, and with those the pins and the
// lifelines. If the agent ends, the keeper holds them until the host has answered its greeting.
#pragma once

#include "core/types/result.h"
#include "ffo/base/os/unique_fd.h"

namespace freeflow::vm {

// Before there are threads. Returns the keeper's pidfd.
Result<os::UniqueFd> StartKeeper(int port);

}  // namespace freeflow::vm
