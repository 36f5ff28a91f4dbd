// Carries out a control request on a simulated NIC.
#pragma once

#include <optional>

#include "backends/sim/nic_state.h"

namespace freeflow::roce {

nic::ControlResult RunControl(NicState& nic, const nic::ControlRequest& request);

// None if it is no address of this fabric.
std::optional<Node> HostAt(const NicState& nic, const nic::Address& address);

}  // namespace freeflow::roce
