// Hands a large message to the NIC in pieces, one each turn. The program cannot tell: the message
// keeps its place in the order, has one completion with its whole length, and once begun goes on as
// if the NIC had all of it.
//
// A NIC that `takes_pieces` moves part of any message. On another, a plain WRITE or READ becomes
// several. UC messages stay whole, since a piece could arrive though one before it was lost.
#pragma once

#include "core/shard_state.h"

namespace freeflow {

// The longest message that goes whole in a turn with that allowance, and the length of a piece.
inline uint64_t PieceBytes(const Work& allowance) {
  return (allowance.bytes + nic::kPieceBytes - 1) / nic::kPieceBytes * nic::kPieceBytes;
}

bool CanCut(const ShardState& shard, const QueuePair& qp, const nic::SendRequest& request);

// The request has been checked, and is the last that was taken from the ring.
void BeginCut(SendQueue& send, const nic::SendRequest& request);

// Makes the next piece the shard's batch. A message counts as a request with its first.
Work TakePiece(ShardState& shard, SendQueue& send, const Work& allowance);

}  // namespace freeflow
