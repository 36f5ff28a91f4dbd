// Counts what containers send and receive.
//
// A NIC does not say what a peer has written or read. So the sender's node tells the receiver's,
// about ten times a second.
#pragma once

#include "core/shard_state.h"

namespace freeflow {

void StartTally(ShardState& shard, QueuePair& qp);

// `fetched_bytes` are those of the work that READs bring here.
inline void CountSends(ShardState& shard, QueuePair& qp, const Work& work, uint64_t fetched_bytes) {
  Traffic& traffic = qp.context->container->traffic;
  traffic.requests += work.requests;
  traffic.bytes += work.bytes;
  traffic.fetched_bytes += fetched_bytes;
  if (!qp.untold.listed) StartTally(shard, qp);
  qp.untold.requests += work.requests;
  qp.untold.bytes += work.bytes;
  qp.untold.fetched_bytes += fetched_bytes;
}

// For a datagram, or a message from outside FreeFlow, of which no node tells.
void CountReceive(ShardState& shard, Container& container, uint64_t bytes);

// Tells the peer now, since the QP is leaving `connection`.
void FinishTally(ShardState& shard, QueuePair& qp, const peer::Connection& connection);

// Call it from ShardState::next_tally on.
void TellTallies(ShardState& shard);
void OnMessage(ShardState& shard, NodeId from, const peer::Tally& message);

}  // namespace freeflow
