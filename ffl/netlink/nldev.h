// The kernel's RDMA_NL_NLDEV, as far as it shows things: devices and ports from the container's
// sysfs tree, and their objects from the router.
#pragma once

#include <deque>
#include <string>
#include <string_view>

namespace freeflow::ffl {

// Returns the packets of the answer, for a socket with that port.
std::deque<std::string> AnswerNetlinkRequest(std::string_view request, uint32_t port);

}  // namespace freeflow::ffl
