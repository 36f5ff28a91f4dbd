// What the agent changes in the guest: its interface on the tenant's network, and its copy of the
// container's sysfs tree.
#pragma once

#include "core/types/result.h"
#include "tools/freeflow/vm/link/frames.pb.h"

namespace freeflow::vm {

Result<> SetUpInterface(const frames::Welcome& welcome);

// Makes the folder, with nothing in its tree.
Result<> ClearTree();
Result<> ChangeTree(const frames::TreeEntry& entry);

}  // namespace freeflow::vm
