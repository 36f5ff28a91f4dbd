// The sending side of a connection: order, retries and completions.
#pragma once

#include <span>

#include "backends/soft/port_state.h"

namespace freeflow::soft {

// Keys are checked again for every slice, since a region can go in the middle of a message.
inline bool ResolveBuffers(PortState& port, const QueuePair& qp, const nic::SendRequest& request,
                           Buffer* buffers) {
  if (request.flags & send_flag::kInline) {
    // Only ever read from: a READ cannot be inline.
    buffers[0] = {const_cast<std::byte*>(request.inline_bytes), request.length, nullptr};
    return true;
  }
  const uint32_t rights = Fetches(request.opcode) ? access_flag::kLocalWrite : 0;
  for (uint32_t i = 0; i < request.sge_count; ++i) {
    const nic::Sge& sge = request.sges[i];
    buffers[i] = port.keys.Resolve(qp.pd, sge.key, sge.address, sge.length, rights);
    if (buffers[i].data == nullptr) return false;
  }
  return true;
}

// The same for that slice of the first send, which may be in relayed memory. If it is false, the QP
// has failed, or runs again later.
bool ResolveFirst(PortState& port, QueuePair& qp, Slice slice, Buffers& buffers);

// A fetched slice is on its way into relayed memory.
inline bool IsLanding(const QueuePair& qp) { return qp.staged_send && qp.staged_send->answered; }

// Carries out at once what it can, and queues the rest.
void PostSends(PortState& port, QueuePair& qp, std::span<const nic::SendRequest> requests);

// Works on a runnable QP for up to about one slice. Returns the bytes that it moved.
uint32_t Run(PortState& port, QueuePair& qp);

// That slice of the first send is done.
void Advance(PortState& port, QueuePair& qp, Slice slice);
// The first send did not go through.
void OnNakOrTimeout(PortState& port, QueuePair& qp, Answer answer, uint8_t rnr_timer);
void FailFirst(PortState& port, QueuePair& qp, Status status);

void OnParcelBack(PortState& port, QueuePair& qp);
void OnRetryTimer(PortState& port, QueuePair& qp);
void OnPeerPostedReceive(PortState& port, QueuePair& qp);

// Forgets all sends, without completions. The QP is not lent.
void DiscardSends(PortState& port, QueuePair& qp);

}  // namespace freeflow::soft
