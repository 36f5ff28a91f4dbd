// Gives out the handles of a context's RDMA-CM IDs.
#pragma once

#include "core/device/context.h"

namespace freeflow {

// Null if the container has as many as it may.
CmId* CreateCmId(const abi::Limits& limits, Context& context, Channel& channel, cm::PortSpace space,
                 QpType type);
// Nothing refers to the ID any more but its context and its channel.
void EraseCmId(CmId& id);

}  // namespace freeflow
