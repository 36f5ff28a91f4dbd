// A QP's sending side. An RC QP has one burst in flight at a time.
#pragma once

#include "tests/mlx5/card/wire.h"

namespace freeflow::model {

// Sends a burst, if one is due. True if it may have more to do at once.
bool RunRequester(Wire& wire, Qp& qp, Clock::time_point now);
void OnReply(Qp& qp, const Packet& reply, Clock::time_point now);

}  // namespace freeflow::model
