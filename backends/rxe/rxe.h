// What the kernel's SoftRoCE needs beyond backends/verbs.
#pragma once

#include "backends/verbs/config.h"

namespace freeflow::rxe {

verbs::Choice Choose(const verbs::HostAttributes& host, const verbs::Selector& selector);

extern const backend::Backend kBackend;

}  // namespace freeflow::rxe
