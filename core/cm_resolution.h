// Finds out whether an RDMA-CM ID's destination exists, and which address reaches it.
#pragma once

#include "core/commands.h"

namespace freeflow {

// The ID is bound. An event tells the outcome. A container that has just started elsewhere may be
// unknown here yet, so an unknown address is an error only after `timeout`.
void StartResolving(ShardState& shard, CmId& id, const cm::Endpoint& destination, Duration timeout);
// Its timer has run out.
void GiveUpResolving(ShardState& shard, CmId& id);
// The directory or the policy has changed.
void ReviewResolutions(ShardState& shard);

}  // namespace freeflow
