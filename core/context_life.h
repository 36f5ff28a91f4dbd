// A context from open to close: running its commands, freeing all it holds, and restoring it from
// an image.
#pragma once

#include <functional>

#include "core/commands.h"

namespace freeflow {

Verdict OpenContext(ShardState& shard, ContainerId container, ContextId id, SharedMemory page);

// Runs one request, and replies to a refusal too.
void Execute(Command command, const abi::Request& request);

// Destroys the context's objects as the NIC lets go of them, then the context.
void CloseContext(ShardState& shard, Context& context);

// Creates the image's objects in an empty context. Stops at the first that fails.
void RestoreObjects(ShardState& shard, ContextId id, std::vector<ObjectImage> objects,
                    std::function<void(const abi::Reply&)> done);

// Erases a removed container if its last context has gone.
void ReapContainer(ShardState& shard, Container& container);

}  // namespace freeflow
