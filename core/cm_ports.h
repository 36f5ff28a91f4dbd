// Who holds which RDMA-CM port. Ports belong to a tenant's address, so containers that share an
// address share its ports. A published port is one of the host's that leads to a container's.
#pragma once

#include "core/commands.h"

namespace freeflow {

// Port 0 stands for any free one.
Verdict BindPort(ShardState& shard, CmId& id, const cm::Endpoint& source);
// IDs can share a port by the option to reuse it, but a listener must be alone on its own.
Verdict CheckAloneOnPort(const ShardState& shard, const CmId& id);
void ReleasePort(ShardState& shard, CmId& id);

// The container's address of the same family as `like`, or else its other one.
Gid OwnAddressLike(const Container& container, const Gid& like);

// Null if nobody listens. With `container`, only its listeners count.
CmId* FindListener(const ShardState& shard, const cm::Message& request,
                   const Container* container = nullptr);

// Has the NIC listen on just those of the container's published ports that a program listens
// behind. False if the one for `port` is another's.
bool ReviewPublishedPorts(ShardState& shard, Container& container, uint16_t port = 0);

}  // namespace freeflow
