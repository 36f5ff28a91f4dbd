// Requests that touch relayed memory (core/nic/relay.h). Each end of a QP stages one slice at a
// time.
//
// A requester has the bytes staged before it sends them, and counts a fetched slice as done once it
// has reached the program. A responder answers kBusy until the library has made the access, tells
// the requester when it has, and gives the outcome when the same slice comes again.
#pragma once

#include <span>

#include "backends/soft/port_state.h"

namespace freeflow::soft {

// For the first send, whose keys ResolveBuffers() has turned down. Returns the slice's staging
// buffer. If that is null, the QP has failed, or runs again later.
std::byte* StageFirstSend(PortState& port, QueuePair& qp, Slice slice);
// The peer has taken the staged slice, or filled it. False if the QP has failed, or runs again once
// the bytes have reached the program.
bool FinishStagedSlice(PortState& port, QueuePair& qp);

// Carries out one slice on `parts`, which hold the whole message and are empty if a key is bad.
// kAccessError means that the responder's memory has failed.
Answer RespondByRelay(PortState& port, QueuePair& qp, const nic::SendRequest& request, Slice slice,
                      const Buffer* buffers, std::span<const RegionPart> parts);

}  // namespace freeflow::soft
