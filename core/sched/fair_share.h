// The default scheduling policy: a tree of the link, its tenants, their containers and their flows,
// with a limit on each. docs/scheduling.md says what it promises.
//
// Each level is a start-time fair queue: a share's clock advances by what it costs over its weight,
// and the ready share with the earliest clock goes next. So more QPs or containers win a tenant
// nothing. Two kinds of share go before that one: a share of high priority that is not far ahead,
// and a share that is short of its guarantee.
#pragma once

#include <memory>

#include "core/sched/scheduling_policy.h"

namespace freeflow {

std::unique_ptr<SchedulingPolicy> MakeFairShare();

}  // namespace freeflow
