// A CQ that tells which messages were solicited. The card says so in each CQE, and ibv_poll_cq()
// drops that bit.
#pragma once

#include "backends/verbs/device_cq.h"

namespace freeflow::mlx5 {

std::unique_ptr<verbs::DeviceCq> MakeSolicitedCq(ibv_comp_channel* channel, uint32_t entries,
                                                 void* owner);

}  // namespace freeflow::mlx5
