// The control requests of RDMA-CM (core/abi/cm_control.h).
#pragma once

#include "core/commands.h"

namespace freeflow {

// It runs in the next poll, which knows the time.
Verdict Run(const Command& command, const abi::CmRequest& request);

}  // namespace freeflow
