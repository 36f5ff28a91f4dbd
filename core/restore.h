// From a checkpoint to a shard's objects.
#pragma once

#include <optional>
#include <string>

#include "core/checkpoint.h"
#include "core/commands.h"
#include "core/move_state.h"
#include "core/shard_state.h"

namespace freeflow {

// Makes the plan's contexts, and lists the commands that make their objects. Or says why they
// cannot run here.
std::optional<std::string> PlanArrival(ShardState& shard, Move& move,
                                       const checkpoint::Checkpoint& plan);
// After those commands: what no command has set.
bool FinishPreparing(const ShardState& shard, Context& context, const checkpoint::Context& plan);

// Finds each ring in the file that the program has brought.
Verdict FindRings(Context& context, const SharedMemory& file);

// False unless the image is of the objects that were prepared. Then its windows count as bound.
bool TakeBindings(const ShardState& shard, Context& context, const checkpoint::Context& image);

// The move's contexts go on from its state: at the target, or at the source after all.
void Resume(ShardState& shard, Move& move);

}  // namespace freeflow
