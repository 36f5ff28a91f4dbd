// Decides a container's addresses and network, and the change to the store that makes them its own.
#pragma once

#include <map>

#include "ffo/daemon/view.h"

namespace freeflow::ffo {

// What the store holds for a container.
std::map<std::string, std::string> EntriesOf(const records::Container& container);

// Completes `container`, which is as the API's `claim` gave it, or says why it cannot be had.
Result<Transaction> PlanClaim(const ClusterState& cluster, records::Container& container);

}  // namespace freeflow::ffo
