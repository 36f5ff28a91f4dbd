#include "core/sched/policies.h"

#include <algorithm>
#include <array>

#include "core/sched/fair_share.h"
#include "core/sched/round_robin.h"

namespace freeflow {
namespace {

// The baseline for studies: programs post straight to the NIC.
class NoScheduler final : public RoundRobin {
  Reach reach() const override { return Reach::kNothing; }
  void SetLink(const LinkTerms& /*terms*/, Time /*now*/) override {}

  // The NIC reports only the last request of a turn.
  std::optional<Turn> BeginTurn(Time now) override {
    std::optional<Turn> turn = RoundRobin::BeginTurn(now);
    if (turn) turn->allowance.requests = 1;
    return turn;
  }
};

template <typename Policy>
std::unique_ptr<SchedulingPolicy> Make() {
  return std::make_unique<Policy>();
}

constexpr std::array kPolicies = {
    NamedPolicy{"fair-share", MakeFairShare},
    NamedPolicy{"round-robin", Make<RoundRobin>},
    NamedPolicy{"none", Make<NoScheduler>},
};

}  // namespace

std::span<const NamedPolicy> Policies() { return kPolicies; }

std::unique_ptr<SchedulingPolicy> MakePolicy(std::string_view name) {
  const auto* found = std::ranges::find(kPolicies, name, &NamedPolicy::name);
  return found == kPolicies.end() ? nullptr : found->make();
}

}  // namespace freeflow
