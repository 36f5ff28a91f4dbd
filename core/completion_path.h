// From the NIC's completions, and from failures found here, to a program's CQs.
#pragma once

#include <span>

#include "core/shard_state.h"

namespace freeflow {

void DeliverCompletions(ShardState& shard, std::span<const nic::Completion> completions);

// Completes the oldest send, and fails the QP unless that succeeded. The NIC has none of its sends.
void CompleteNextSend(ShardState& shard, QueuePair& qp, Status status, uint32_t length = 0);
// The same for a receive that TakeReceive() has given.
void CompleteReceive(ShardState& shard, QueuePair& qp, const nic::Completion& outcome,
                     Sender source);

// Complete what is in the ring as flushed, up to `most`, and return how many. The NIC has none of
// it.
uint32_t FlushSends(ShardState& shard, QueuePair& qp, uint32_t most = UINT32_MAX);
uint32_t FlushReceives(ShardState& shard, QueuePair& qp, uint32_t most = UINT32_MAX);

}  // namespace freeflow
