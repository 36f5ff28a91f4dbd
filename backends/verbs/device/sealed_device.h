// A device whose descriptor a container may hold in order to map doorbells (docs/direct.md).
#pragma once

#include <infiniband/verbs.h>

#include <string>

namespace freeflow::verbs {

// As OpenDevice(), but nobody can open the device anew through /proc/PID/fd. It needs
// CAP_SYS_ADMIN.
ibv_context* OpenSealedDevice(const std::string& name);

}  // namespace freeflow::verbs
