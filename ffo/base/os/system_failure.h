// Describes a failed system call.
#pragma once

#include <cerrno>
#include <string>
#include <system_error>

#include "core/types/result.h"

namespace freeflow::os {

// `what` is such as "cannot open /x".
inline Failure SystemFailure(const std::string& what, int code = errno) {
  return {what + ": " + std::generic_category().message(code), code};
}

}  // namespace freeflow::os
