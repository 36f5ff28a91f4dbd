// Joins a context's objects to the program's rings, and parts them while it is away (move.h).
#pragma once

#include "core/shard_state.h"

namespace freeflow {

// Each object has its memory, and goes on from those indices.
void MapPage(const ShardState& shard, Context& context);
void MapRing(CompletionQueue& cq, uint32_t produced);
void MapRing(SharedReceiveQueue& srq, uint32_t retired);
void MapRings(QueuePair& qp, uint32_t sends_retired, uint32_t receives_retired);

// From here on the shard takes nothing from those rings, and writes nothing to them.
void PullOut(ShardState& shard, ReceiveQueue& receive);
void PullOut(ShardState& shard, QueuePair& qp);
void PullOut(ShardState& shard, Context& context);

// Undoes that. The rings have been mapped. Its QPs take no turn before Reconcile().
void PlugIn(ShardState& shard, Context& context);

}  // namespace freeflow
