// Keeps a Config in step with its port, whose tables the kernel and the subnet manager change.
#pragma once

#include "backends/verbs/config.h"

namespace freeflow::verbs {

// Updates the GID, its index, the LID and the P_Key's index. False if the port cannot be used now.
//
// An address that goes and comes back gets another slot of the GID table if anything still refers
// to its old one (find_gid() in the kernel's cache.c).
bool FollowPort(const PortAttributes& port, Config& config);

}  // namespace freeflow::verbs
