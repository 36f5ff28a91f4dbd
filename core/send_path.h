// From a send ring to the NIC: take a batch, check and translate it, post it.
#pragma once

#include "core/shard_state.h"

namespace freeflow {

// How many sends a QP of that capacity may have at the NIC. Pieces take up to
// SendQueue::kMaxBatches more places there.
uint32_t SendDepth(const ShardState& shard, const abi::QpCapacity& capacity);

struct RunOfTurns {
  const abi::DoorbellPage* last_sender;  // of the last context that sent, or null
  Work sent;
};

// Gives a bounded number of turns, in the order that the policy picks.
RunOfTurns RunTurns(ShardState& shard);
Time NextTurnAt(const ShardState& shard);

// The NIC has finished the QP's sends before ring index `end`.
void OnSendsDone(ShardState& shard, QueuePair& qp, uint32_t end);

// The time that its sends have waited for the peer does not count.
void StopWaiting(ShardState& shard, QueuePair& qp);
// Forgets what the QP has at the NIC and what it waits for.
void AbandonSends(ShardState& shard, QueuePair& qp);

// The NIC takes datagrams again.
void OnDatagramRoom(ShardState& shard);

// Fails the sends that have waited for their peer longer than the QP's retry time.
void RunSendTimers(ShardState& shard);

}  // namespace freeflow
