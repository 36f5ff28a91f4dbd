// Lets a connection start, and go on, only while the tenant's rules allow it and its container
// has the address that it was made from.
#pragma once

#include "core/commands.h"

namespace freeflow {

// Whether a QP with these attributes has a peer.
inline bool NamesPeer(const QueuePair& qp, const abi::QpAttributes& attributes) {
  return !qp.IsDatagram() && attributes.state >= QpState::kReadyToReceive &&
         attributes.state != QpState::kError;
}

Verdict CheckConnection(Container& container, const abi::Path& path);

// Moves both ends of each of the tenant's connections that may not go on to Error.
void ReviewConnections(ShardState& shard, const Tenant& tenant);

}  // namespace freeflow
