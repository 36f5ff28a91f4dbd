// A tenant's IP network: a bridge in a network namespace of its own, with a veth pair to each
// container. It touches nothing of the host's, and goes when the last descriptor of it closes.
#pragma once

#include <vector>

#include "ffr/os/result.h"
#include "ffr/os/unique_fd.h"
#include "tools/freeflow/address.h"

namespace freeflow::cli {

// The network namespace, then the user namespace that owns it if the caller is not privileged.
using TenantNetwork = std::vector<os::UniqueFd>;

os::Result<TenantNetwork> CreateTenantNetwork();

// Moves this process, which has one thread, to a new network namespace on that network.
os::MaybeFailure EnterTenantNetwork(const TenantNetwork& network, const InterfaceAddress& address);

}  // namespace freeflow::cli
