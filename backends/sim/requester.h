// The half of a QP that sends requests: it cuts them into packets, completes them as answers come,
// and repeats what was lost: from there on (go-back-N), or only that (selective repeat).
#pragma once

#include "backends/sim/nic_state.h"

namespace freeflow::roce {

void StartRequester(NicState& nic, QueuePair& qp);
void PostSend(NicState& nic, QueuePair& qp, const nic::SendRequest& request);

// Completes the sends that are done, have failed or are to be flushed, and offers the rest.
void Settle(NicState& nic, QueuePair& qp);

// When it may send a request's packet, or kNoTime.
Picos NextRequestAt(const QueuePair& qp);
// Null if the request has failed, or is no longer needed. Call Settle() after the packet has left.
Packet* MakeRequest(NicState& nic, QueuePair& qp);

// An ACK, a NAK or a response.
void OnAnswer(NicState& nic, QueuePair& qp, const Packet& packet);
void RunTimeouts(NicState& nic);

// Moves the QP to Error, and flushes both its queues.
void Fail(NicState& nic, QueuePair& qp);

}  // namespace freeflow::roce
