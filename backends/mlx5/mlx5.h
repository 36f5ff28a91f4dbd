// What a ConnectX needs beyond backends/verbs. Not run on hardware: it follows rdma-core's mlx5
// provider and manual, and is tested on a model of the card.
#pragma once

#include "backends/verbs/config.h"

namespace freeflow::mlx5 {

verbs::Choice Choose(const verbs::HostAttributes& host, const verbs::Selector& selector);

extern const backend::Backend kBackend;

}  // namespace freeflow::mlx5
