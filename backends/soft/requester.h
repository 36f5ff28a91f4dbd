// The sending side of a connection: order, retries and completions.
#pragma once

#include <span>

#include "backends/soft/port_state.h"

namespace freeflow::soft {

// Carries out at once what it can, and queues the rest.
void PostSends(PortState& port, QueuePair& qp, std::span<const nic::SendRequest> requests);

// Works on a runnable QP for up to about one slice. Returns the bytes that it moved.
uint32_t Run(PortState& port, QueuePair& qp);

void OnParcelBack(PortState& port, QueuePair& qp);
void OnRetryTimer(PortState& port, QueuePair& qp);
void OnPeerPostedReceive(PortState& port, QueuePair& qp);

// Forgets all sends, without completions. No parcel is away.
void DiscardSends(PortState& port, QueuePair& qp);

}  // namespace freeflow::soft
