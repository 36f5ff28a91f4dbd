// The registration of a dma-buf, which the kernel offers by ioctl() alone. A memfd with the name
// "dma-buf" stands for one, since exporting a real one takes a driver.
#pragma once

#include <rdma/rdma_user_ioctl_cmds.h>

#include "tests/mlx5/card/objects.h"

namespace freeflow::model {

// Returns an errno value, or 0. ENOTTY for any other method, which libibverbs then writes.
int RegisterDmaBuf(Context& context, ib_uverbs_ioctl_hdr& call);

}  // namespace freeflow::model
