// Reads the WQEs that the provider has written (its qp.c and srq.c).
#pragma once

#include "tests/mlx5/card/objects.h"

namespace freeflow::model {

// None unless a doorbell has announced one.
std::optional<Send> TakeSend(Qp& qp);
std::optional<Receive> TakeReceive(ReceiveQueue& queue);

}  // namespace freeflow::model
