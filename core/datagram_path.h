// UD. The sending shard copies a datagram out of the program's memory and labels it with its tenant
// and virtual source. The receiving shard checks that label against the port that it came from, and
// copies the datagram into a receive, behind a route header with virtual addresses.
#pragma once

#include <span>

#include "core/shard_state.h"

namespace freeflow {

// Sends from the QP's ring, and completes each send as soon as its bytes are read.
Work SendDatagrams(ShardState& shard, QueuePair& qp, const Work& allowance);

void DeliverDatagram(ShardState& shard, const nic::Address& from,
                     std::span<const std::byte> datagram);

}  // namespace freeflow
