// This process's resource limits.
#pragma once

#include <sys/resource.h>

namespace freeflow::os {

// To the hard limit.
inline void RaiseLimit(int resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(resource, &limit);
}

}  // namespace freeflow::os
