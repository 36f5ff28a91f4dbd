// The half of a QP that carries out its peer's requests, in order, and answers them.
#pragma once

#include "backends/sim/nic_state.h"

namespace freeflow::roce {

void OnRequest(NicState& nic, QueuePair& qp, const Packet& packet);

// The QP owes a response. This makes its next packet.
Packet& MakeResponse(NicState& nic, QueuePair& qp);

void FlushReceives(NicState& nic, QueuePair& qp);

}  // namespace freeflow::roce
