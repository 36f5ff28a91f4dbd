// What the operator allows a tenant and a container.
#pragma once

#include <cstdint>
#include <optional>

#include "core/policy/rules.h"
#include "core/sched/terms.h"

namespace freeflow {

// Amounts of the things that quotas count.
struct Holdings {
  uint64_t qps = 0;
  uint64_t cqs = 0;
  uint64_t regions = 0;
  uint64_t memory_bytes = 0;  // of regions, of rings, and of the NIC's queues

  Holdings& operator+=(const Holdings& other) {
    qps += other.qps;
    cqs += other.cqs;
    regions += other.regions;
    memory_bytes += other.memory_bytes;
    return *this;
  }
  bool operator==(const Holdings&) const = default;
};

// A lower quota takes nothing away. It only refuses more.
struct Quota {
  static constexpr uint64_t kNone = UINT64_MAX;

  Holdings most{kNone, kNone, kNone, kNone};
  // Control verbs a second, after a burst of that many. Those past it wait. 0 for no limit.
  uint64_t control_rate = 0;
};

struct TenantGrant {
  Rules rules;
  Quota quota;
  Terms terms;  // its limit is for all nodes together
};

struct ContainerGrant {
  Quota quota;
  Terms terms;
  Limit flow_limit;  // of each QP
  // Whether the router spins for it. None leaves that to the router's mode.
  std::optional<bool> fastpath;
  OutsideAccess outside;
};

}  // namespace freeflow
