// The receiving side of a connection to another host: each slice takes effect exactly once.
#pragma once

#include "backends/soft/port_state.h"

namespace freeflow::soft {

// False if the request breaks the protocol.
bool OnProbe(PortState& port, Wire& wire, const Frame& frame);
bool OnRequest(PortState& port, Wire& wire, const Frame& frame, std::byte* payload);

}  // namespace freeflow::soft
