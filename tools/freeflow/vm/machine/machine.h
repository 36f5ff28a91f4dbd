// `freeflow vm`: a container that is one QEMU process.
#pragma once

#include "tools/freeflow/runtime/run.h"

namespace freeflow::vm {

// Returns QEMU's exit status, or 128 plus the signal that ended it.
Result<int> RunMachine(cli::RunOptions options);

}  // namespace freeflow::vm
