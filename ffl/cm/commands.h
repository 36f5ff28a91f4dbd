// Answers the commands that librdmacm writes to an event channel, as the kernel would
// (<rdma/rdma_user_cm.h>). AF_IB is refused, so librdmacm keeps to the commands for IP addresses.
#pragma once

#include <cstddef>
#include <span>

#include "ffl/cm/state.h"

namespace freeflow::ffl {

bool AsksForCmEvent(std::span<const std::byte> command);

// Returns an errno value, or 0. It never waits for an event, and gives EAGAIN instead.
int RunCmCommand(CmLink& link, ChannelHandle channel, std::span<const std::byte> bytes);

}  // namespace freeflow::ffl
