// Lets a connection start, and go on, only while the policy allows it and its container has the
// address that it was made from.
#pragma once

#include "core/commands.h"

namespace freeflow {

// Whether a QP with these attributes has a peer.
inline bool NamesPeer(const QueuePair& qp, const abi::QpAttributes& attributes) {
  return !qp.IsDatagram() && attributes.state >= QpState::kReadyToReceive &&
         attributes.state != QpState::kError;
}

// `admission` is none for QPs that RDMA-CM did not introduce.
bool Admits(const ShardState& shard, const Container& container, const Gid& own, const Gid& peer,
            const std::optional<Admission>& admission);

// If the QP may connect to the peer that `wanted` names, this notes in its link on what grounds.
Verdict AdmitConnection(const ShardState& shard, QueuePair& qp, const abi::QpAttributes& wanted);

// Moves both ends of each of the tenant's connections that may not go on to Error, and ends their
// RDMA-CM calls.
void ReviewConnections(ShardState& shard, const Tenant& tenant);

// An address of the container's or of a peer's, as the tenant's rules see it.
Party PartyAt(const ShardState& shard, const Container& container, const Gid& address);

}  // namespace freeflow
