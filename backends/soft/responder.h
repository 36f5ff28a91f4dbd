// The receiving side of a connection: it checks a request and makes the one copy.
#pragma once

#include "backends/soft/port_state.h"

namespace freeflow::soft {

// The QP with that number, if it takes traffic from `sender`. Otherwise null.
inline QueuePair* FindResponder(PortState& port, PhysicalQpn qpn, const Sender& sender) {
  QueuePair* qp = port.FindQp(qpn);
  if (qp == nullptr ||
      (qp->state != QpState::kReadyToReceive && qp->state != QpState::kReadyToSend)) {
    return nullptr;
  }
  const nic::QpSettings& settings = qp->settings;
  const bool connected = settings.peer_qpn == sender.qpn && settings.receive_psn == sender.psn &&
                         settings.peer_address == sender.address && qp->type == sender.type;
  return connected ? qp : nullptr;
}

// Moves one slice between the requester's `buffers`, which hold the whole message, and this side.
// After kSilence, kNoReceive and kBusy, the slice may be tried again.
Answer Respond(PortState& port, QueuePair& qp, const nic::SendRequest& request, Slice slice,
               const Buffer* buffers);

// Both lists hold the whole message, and the slice is not empty. False if either memory is lost.
bool CopySlice(QueuePair& qp, const Buffer* to, const Buffer* from, Slice slice);

// As Respond() to a READ and CopySlice(), into the router's own memory. It reads that next, so
// these never bypass the caches.
Answer StageRead(PortState& port, QueuePair& qp, const nic::SendRequest& request, Slice slice,
                 const Buffer* staging);
bool StageSlice(const Buffer* staging, const Buffer* from, Slice slice);

void RespondToParcel(PortState& port, Parcel& parcel);

void FlushReceives(PortState& port, QueuePair& qp);
// Forgets the QP's own receives. A shared one is flushed, or the SRQ would never get it back.
void DiscardReceives(PortState& port, QueuePair& qp);

// Whether the QP has a receive for its next message. It keeps one that it takes from its SRQ.
bool ClaimReceive(PortState& port, QueuePair& qp);

}  // namespace freeflow::soft
