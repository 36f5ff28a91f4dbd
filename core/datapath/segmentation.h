// Hands a large message to the NIC in chunks, one each turn. The program cannot tell: the message
// keeps its place in the order, has one completion with its whole length, and once begun goes on as
// if the NIC had all of it.
//
// A NIC that `takes_chunks` moves part of any message. On another, a plain WRITE or READ becomes
// several. UC messages stay whole, since a chunk could arrive though one before it was lost.
#pragma once

#include "core/device/queue_pair.h"

namespace freeflow {

// The longest message that goes whole in a turn, and the length of a chunk. `allowed` is the turn's
// allowance.
inline uint64_t ChunkBytes(uint64_t allowed) {
  return (allowed + nic::kChunkBytes - 1) / nic::kChunkBytes * nic::kChunkBytes;
}

bool CanSegment(const nic::Capabilities& nic, const QueuePair& qp, const nic::SendRequest& request);

// The request has been checked, and is the last that was taken from the ring.
void BeginSegmentation(SendQueue& send, const nic::SendRequest& request);

// Fills in the next chunk, with `sges` as room for its list. A message counts as a request with
// its first.
Work TakeChunk(const nic::Capabilities& nic, SendQueue& send, uint64_t chunk_bytes,
               nic::SendRequest& chunk, nic::Sge* sges);

}  // namespace freeflow
