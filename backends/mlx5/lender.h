// Lends a ConnectX's queues to a context's library. The provider makes them, and mlx5dv_init_obj()
// says where they are. From then on the router neither posts to them nor reads them.
#pragma once

#include "backends/verbs/lender.h"

namespace freeflow::mlx5 {

std::unique_ptr<verbs::Lender> OpenLender(ibv_context* context);

}  // namespace freeflow::mlx5
