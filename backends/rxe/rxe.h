// What the kernel's SoftRoCE needs beyond backends/verbs.
#pragma once

#include "backends/verbs/plan.h"

namespace freeflow::rxe {

verbs::Choice Choose(const verbs::HostFacts& host, const verbs::Wish& wish);

}  // namespace freeflow::rxe
