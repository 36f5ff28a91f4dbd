// Why a container's request was turned down.
#pragma once

#include <algorithm>
#include <cerrno>
#include <string_view>

#include "core/abi/control.h"
#include "core/types/result.h"

namespace freeflow {

// Unlike a Failure, it is a constant, so a container cannot make the router allocate by failing.
struct Refusal {
  int code;                 // an errno value
  std::string_view reason;  // the cause and the fix

  abi::Reply ToReply() const {
    abi::Reply reply{};
    reply.error = code;
    std::copy_n(reason.begin(), std::min(reason.size(), reply.reason.size() - 1),
                reply.reason.begin());
    return reply;
  }
};

using Verdict = Result<void, Refusal>;

inline constexpr Refusal kNoSuchObject{EINVAL, "no such object; it was destroyed or never made"};

}  // namespace freeflow
