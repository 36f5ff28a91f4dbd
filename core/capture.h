// From a shard's objects to a checkpoint.
#pragma once

#include <optional>
#include <string>

#include "core/checkpoint.h"
#include "core/move_state.h"
#include "core/shard_state.h"

namespace freeflow {

// Why the context cannot move now, if it cannot.
std::optional<std::string> ObstacleIn(const ShardState& shard, const Context& context);

// Changes nothing, and leaves out RDMA-CM and unread events.
checkpoint::Checkpoint Describe(const ShardState& shard, const Move& move);

// The move's QPs are at rest. Its contexts have left when this returns.
checkpoint::Checkpoint Capture(ShardState& shard, const Move& move);

}  // namespace freeflow
