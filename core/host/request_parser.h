// Turns the bytes of a control packet into a request, trusting none of them.
#pragma once

#include <cstddef>
#include <span>
#include <variant>
#include <vector>

#include "core/abi/control.h"
#include "core/host/refusal.h"

namespace freeflow {

struct ParsedRequest {
  abi::Request request;
  std::vector<abi::Extent> extents;
};

// Checks the framing only. The values inside are checked where they are used.
Result<ParsedRequest, Refusal> ParseRequest(std::span<const std::byte> packet);

}  // namespace freeflow
