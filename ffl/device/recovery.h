// When the router has gone, the library does what a NIC does on a fatal error: it says so, flushes
// every unfinished request, and wakes whoever waits.
#pragma once

#include "ffl/device/context.h"

namespace freeflow::ffl {

void TakeOverFromRouter(Context& context);

// For what is posted after that.
void FlushAfterRouter(Qp& qp);
// For flushes that did not fit in the CQ before.
void FlushAfterRouter(Cq& cq);

}  // namespace freeflow::ffl
