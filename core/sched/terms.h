// What the operator says of how fast something may send, and how it ranks beside its siblings.
#pragma once

#include <cstdint>

#include "core/nic/nic.h"

namespace freeflow {

// The most in a second. 0 is no limit.
struct Limit {
  uint64_t bits = 0;
  uint64_t requests = 0;

  bool operator==(const Limit&) const = default;
};

// Of a tenant among tenants, or of a container among those of its tenant.
struct Terms {
  Limit limit;
  uint64_t guaranteed_bits = 0;  // a second
  uint32_t weight = 1;
  nic::Priority priority = nic::Priority::kNormal;

  // Each step of priority multiplies the weight by 16. It is no strict order, so none starves.
  uint32_t ScaledWeight() const { return weight << 4 * Raw(priority); }
  bool operator==(const Terms&) const = default;
};

}  // namespace freeflow
