// The last quarter of the router's descriptors is only for containers that hold few, so that one
// can always start. The kernel gives out the lowest free number, so a number tells how full it is.
#pragma once

#include <sys/resource.h>

#include "core/host/container_report.h"
#include "core/host/refusal.h"

namespace freeflow::router {

inline constexpr Refusal kPastDescriptorReserve{
    ENOMEM,
    "the router keeps its last descriptors for other containers; close devices or event channels, "
    "or raise the router's `ulimit -Hn`"};

// `fd` would be one more for a container with that many connections and channels.
inline bool IsInReserve(int fd, size_t connections, size_t channels) {
  constexpr size_t kDescriptorsPerConnection = 5;
  constexpr size_t kFewDescriptors = 32;
  rlimit limit{};
  return connections * kDescriptorsPerConnection + channels >= kFewDescriptors &&
         getrlimit(RLIMIT_NOFILE, &limit) == 0 && static_cast<rlim_t>(fd) >= limit.rlim_cur / 4 * 3;
}

}  // namespace freeflow::router
