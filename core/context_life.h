// A context from open to close: running its commands, and freeing all it holds.
#pragma once

#include <functional>

#include "core/commands.h"

namespace freeflow {

Verdict OpenContext(ShardState& shard, ContainerId container, ContextId id, SharedMemory page);

// Makes it with no checks, and leaves its page alone.
Context& InsertContext(ShardState& shard, Container& container, ContextId id, SharedMemory page);

// The context stays until the result has been called. That calls `reply`, unless it is closed.
using ReplyOnce = std::function<void(const abi::Reply&)>;
ReplyOnce OpenCommand(ShardState& shard, Context& context, ReplyOnce reply);
// Runs one request, and replies to a refusal too.
void Execute(Command command, const abi::Request& request);

// Both destroy the context's objects as the NIC lets go of them, then the context. The first waits
// for the end of a move.
void CloseContext(ShardState& shard, Context& context);
void DiscardContext(ShardState& shard, Context& context);

// Erases a removed container if its last context has gone.
void ReapContainer(ShardState& shard, Container& container);

}  // namespace freeflow
