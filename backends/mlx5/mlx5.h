// What a ConnectX needs beyond backends/verbs. Not run on hardware: it follows rdma-core's mlx5
// provider and manual, and is tested against recorded devices.
#pragma once

#include "backends/verbs/plan.h"

namespace freeflow::mlx5 {

verbs::Choice Choose(const verbs::HostFacts& host, const verbs::Wish& wish);

}  // namespace freeflow::mlx5
