// The events and the timer of an RDMA-CM ID. core/abi/cm_control.h says how events reach a program.
#pragma once

#include "core/shard_state.h"

namespace freeflow {

void RaiseCmEvent(ShardState& shard, CmId& id, const abi::CmEvent& event);

// Takes one of the ID's unread events out of its channel.
abi::CmEvent TakeCmEvent(CmId& id, size_t index = 0);

// Its unread events go along, and a listener's unannounced callees.
void MoveToChannel(ShardState& shard, CmId& id, Channel& channel);

void SetCmTimer(ShardState& shard, CmId& id, Time at);

}  // namespace freeflow
