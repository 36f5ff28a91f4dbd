// Keeps a container from giving commands on an RDMA device's descriptor, which its library gets in
// order to map a doorbell (docs/direct.md). The kernel itself refuses `write` on a descriptor that
// another process has opened, so only one ioctl is left to deny.
#pragma once

#include "core/types/result.h"

namespace freeflow::cli {

// For this process and all that it starts. It needs CAP_SYS_ADMIN in its user namespace.
Result<> DenyDeviceCommands();

}  // namespace freeflow::cli
