// Divides a rate as the policy says: among tenants, and then among each one's containers.
#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "core/sched/division.h"
#include "core/types/ids.h"

namespace freeflow {

// Some of one container's traffic. Several of one container share equally.
struct Sharer {
  TenantId tenant{};
  Claimant of_tenant;
  std::pair<NodeId, ContainerId> container;
  Claimant of_container;
  double most = HUGE_VAL;
};

// A tenant is guaranteed at least what its containers are. The result is by sharer.
std::vector<double> DivideAmongTenants(double whole, std::span<const Sharer> sharers);

}  // namespace freeflow
