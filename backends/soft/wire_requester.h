// The sending side of a connection to another host: what is written when, and what replies mean.
#pragma once

#include "backends/soft/port_state.h"

namespace freeflow::soft {

// The QP has sends, and is not waiting for a timer.
void OfferToWire(PortState& port, QueuePair& qp);

bool CanWriteRequests(const Wire& wire);
// Adds one batch to the wire's outbox, from its QPs in turn.
void WriteRequests(PortState& port, Wire& wire);

// False if the reply breaks the protocol.
bool OnProbeReply(PortState& port, QueuePair& qp, const Frame& reply);
bool OnReply(PortState& port, QueuePair& qp, const Frame& reply, std::byte* payload);

// What has no reply is written again.
void GoBack(QueuePair& qp);

// Fails the QPs whose wire has been silent for their retry time. A stream loses nothing, so a QP
// that only waits behind others on a live wire never times out.
void CheckSilentWires(PortState& port);

}  // namespace freeflow::soft
