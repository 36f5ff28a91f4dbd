// Why a container's request was turned down.
#pragma once

#include <algorithm>
#include <string_view>

#include "core/abi/control.h"

namespace freeflow {

struct Refusal {
  int error;                // an errno value
  std::string_view reason;  // the cause and the fix

  abi::Reply ToReply() const {
    abi::Reply reply{};
    reply.error = error;
    std::copy_n(reason.begin(), std::min(reason.size(), reply.reason.size() - 1),
                reply.reason.begin());
    return reply;
  }
};

}  // namespace freeflow
