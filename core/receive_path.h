// From a receive ring, a QP's or an SRQ's, to the NIC.
//
// A NIC that asks for receives gets them when a message needs one, and the program posts without a
// doorbell. Any other NIC gets each as soon as the doorbell rings, and the program waits for that
// unless its peer retries for ever. A UD QP's receives stay in their ring until a datagram comes
// (datagram_path.h).
#pragma once

#include "core/shard_state.h"

namespace freeflow {

// The physical QP has started to take receives.
void OpenReceives(ShardState& shard, QueuePair& qp);
// Whether the program rings the doorbell for each receive from now on.
void WantReceives(ReceiveQueue& receive, bool wanted);

// Decides anew whether the program waits for its receives to reach the NIC. Call it before the
// peer learns that it may send.
void ReviewReceiveWaits(ShardState& shard, QueuePair& qp);

void OnReceiveNeeded(ShardState& shard, QueuePair& qp);
void ReviewLaggingReceivers(ShardState& shard);
void OnReceiveDoorbell(ShardState& shard, QueuePair& qp);
void OnReceiveDoorbell(ShardState& shard, SharedReceiveQueue& srq);

// Takes back one of ReceiveQueue::freezes.
void Unfreeze(ShardState& shard, QueuePair& qp);
void Unfreeze(ShardState& shard, SharedReceiveQueue& srq);

// False if the NIC would hold all the SRQ's receives, and leave none for datagrams.
bool CanServe(const ShardState& shard, const SharedReceiveQueue& srq, QpType type);
// The SRQ has a new QP of that type.
void Serve(ShardState& shard, SharedReceiveQueue& srq, QpType type);

// Takes the next receive of the QP's ring, or of its SRQ's. Returns the id for its completion.
uint32_t TakeReceive(QueuePair& qp);
// That receive is over. Returns the program's id of it.
uint64_t RetireSharedReceive(ShardState& shard, SharedReceiveQueue& srq, uint32_t id);

}  // namespace freeflow
