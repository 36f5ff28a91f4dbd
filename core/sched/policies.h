// The scheduling policies, by name.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "core/sched/scheduling_policy.h"

namespace freeflow {

struct NamedPolicy {
  std::string_view name;
  std::unique_ptr<SchedulingPolicy> (*make)();
};

// The first is the default.
std::span<const NamedPolicy> Policies();

// Null if there is none of that name.
std::unique_ptr<SchedulingPolicy> MakePolicy(std::string_view name);

}  // namespace freeflow
