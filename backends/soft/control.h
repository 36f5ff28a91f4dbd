// The soft NIC's control requests.
#pragma once

#include "backends/soft/port_state.h"

namespace freeflow::soft {

// Carries out a request, or holds it while another shard has buffers that it concerns.
void RunControl(PortState& port, const Control& control);

// The QP's parcel is back: goes on with what waited for it.
void ReleaseHeldControls(PortState& port, QueuePair& qp);

}  // namespace freeflow::soft
