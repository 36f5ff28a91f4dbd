// From the NIC's completions, and from failures found here, to a program's CQs.
#pragma once

#include <span>

#include "core/shard_state.h"

namespace freeflow {

void DeliverCompletions(ShardState& shard, std::span<const nic::Completion> completions);

// Completes the oldest send with `status`, and fails the QP. The NIC has none of its sends.
void FailNextSend(ShardState& shard, QueuePair& qp, Status status);

// Complete all that is in the ring as flushed. The NIC has none of it.
void FlushSends(ShardState& shard, QueuePair& qp);
void FlushReceives(ShardState& shard, QueuePair& qp);

}  // namespace freeflow
