// Takes a context's RDMA-CM IDs and their unread events into a checkpoint, and out of one.
#pragma once

#include "core/checkpoint.h"
#include "core/shard_state.h"

namespace freeflow {

// The IDs go, and their peers are not told.
void TakeCmIds(ShardState& shard, Context& context, checkpoint::Context& image);
// Whether they fit the context's channels and each other.
bool CanRestoreCmIds(const ShardState& shard, const Context& context,
                     const checkpoint::Context& image);
// The context has none. Nothing is written to its channels, whose sockets are as they were.
void RestoreCmIds(ShardState& shard, Context& context, const checkpoint::Context& image);

}  // namespace freeflow
