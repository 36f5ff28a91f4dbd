// Binds again, at the target of a move, the windows that were bound at its source.
//
// Only a QP can bind, and on hardware only one that is ready to send. So a physical QP is connected
// to itself for a moment, before any peer knows of it.
#pragma once

#include "core/context_life.h"
#include "core/shard_state.h"

namespace freeflow {

// The QP that has bound the window or, for type 1, any that could have. Null if there is none.
QueuePair* FindBinder(const ShardState& shard, const Context& context, const Window& window);

// The context is away, and its QPs are idle. `done` gets the first error, now or later.
void RebindWindows(ShardState& shard, Context& context, const ReplyOnce& done);

}  // namespace freeflow
