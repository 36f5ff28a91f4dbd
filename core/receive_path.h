// From a receive ring to the NIC.
//
// A NIC that asks for receives gets them when a message needs one, and the program posts without a
// doorbell. Any other NIC gets each as soon as the doorbell rings.
#pragma once

#include "core/shard_state.h"

namespace freeflow {

// The physical QP has started to take receives.
void OpenReceives(ShardState& shard, QueuePair& qp);
// From now on, the program rings the doorbell for each receive.
void WantReceives(QueuePair& qp);

void OnReceiveNeeded(ShardState& shard, QueuePair& qp);
void OnReceiveDoorbell(ShardState& shard, QueuePair& qp);

}  // namespace freeflow
