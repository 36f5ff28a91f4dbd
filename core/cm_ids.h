// Makes and destroys RDMA-CM IDs.
#pragma once

#include "core/shard_state.h"

namespace freeflow {

// Null if the container has as many as it may.
CmId* CreateCmId(ShardState& shard, Context& context, Channel& channel, cm::PortSpace space,
                 QpType type);
// Ends its call, and those of a listener's unannounced callees.
void DestroyCmId(ShardState& shard, CmId& id);

}  // namespace freeflow
