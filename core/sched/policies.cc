#include "core/sched/policies.h"

#include <algorithm>
#include <array>

#include "core/sched/fair_share.h"
#include "core/sched/round_robin.h"

namespace freeflow {
namespace {

template <typename Policy>
std::unique_ptr<SchedulingPolicy> Make() {
  return std::make_unique<Policy>();
}

constexpr std::array kPolicies = {
    NamedPolicy{"fair-share", MakeFairShare},
    NamedPolicy{"round-robin", Make<RoundRobin>},
};

}  // namespace

std::span<const NamedPolicy> Policies() { return kPolicies; }

std::unique_ptr<SchedulingPolicy> MakePolicy(std::string_view name) {
  const auto* found = std::ranges::find(kPolicies, name, &NamedPolicy::name);
  return found == kPolicies.end() ? nullptr : found->make();
}

}  // namespace freeflow
