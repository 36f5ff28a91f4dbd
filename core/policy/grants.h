// What the operator allows a tenant and a container.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <optional>

#include "core/policy/profile.h"
#include "core/policy/rules.h"
#include "core/sched/terms.h"

namespace freeflow {

// Amounts of the things that quotas count.
struct Holdings {
  uint64_t qps = 0;
  uint64_t cqs = 0;
  uint64_t regions = 0;
  uint64_t memory_bytes = 0;  // of regions, of rings, and of the NIC's queues

  bool operator==(const Holdings&) const = default;
};

inline constexpr std::array kHoldingsFields = {&Holdings::qps, &Holdings::cqs, &Holdings::regions,
                                               &Holdings::memory_bytes};
static_assert(sizeof(Holdings) == kHoldingsFields.size() * sizeof(uint64_t), "list every field");

inline Holdings& operator+=(Holdings& sum, const Holdings& other) {
  for (const auto field : kHoldingsFields) sum.*field += other.*field;
  return sum;
}

// A lower quota takes nothing away. It only refuses more.
struct Quota {
  static constexpr uint64_t kNone = UINT64_MAX;

  static constexpr Holdings Unlimited() {
    Holdings all;
    for (const auto field : kHoldingsFields) all.*field = kNone;
    return all;
  }

  Holdings most = Unlimited();
  // Control verbs a second, after a burst of that many. Those past it wait. 0 for no limit.
  uint64_t control_rate = 0;
};

struct TenantGrant {
  Rules rules;
  Quota quota;
  Terms terms;  // its limit is for all nodes together
  uint64_t ingress_bits = 0;
  Profiles profiles = Profiles::kUnused;

  bool allows_all() const { return rules.empty() && profiles == Profiles::kUnused; }
};

// Some of a host's rails: a bit for each.
struct RailSet {
  static constexpr uint32_t kAll = UINT32_MAX;

  bool Has(RailId rail) const { return (bits >> Raw(rail) & 1) != 0; }
  RailId first() const { return RailId{static_cast<uint32_t>(std::countr_zero(bits))}; }

  uint32_t bits = kAll;
};

struct ContainerGrant {
  Quota quota;
  Terms terms;
  Limit flow_limit;  // of each QP
  // Whether the router spins for it. None leaves that to the router's mode.
  std::optional<bool> fastpath;
  OutsideAccess outside;
  uint64_t ingress_bits = 0;
  bool is_direct = false;    // its library may carry its requests
  bool is_confined = false;  // none of its processes can give a device commands
  bool is_machine = false;   // a virtual machine, which is never direct
  RailSet rails;
};

}  // namespace freeflow
