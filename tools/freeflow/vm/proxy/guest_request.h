// Turns a guest's request into one for the router, trusting none of it.
#pragma once

#include <vector>

#include "core/host/refusal.h"
#include "tools/freeflow/vm/link/frames.pb.h"

namespace freeflow::vm {

// Where the guest sees its RAM, all in pages. The file has the low part, and then the high one.
struct RamLayout {
  uint64_t low_pages = 0;  // from address 0
  uint64_t high_start = 0;
  uint64_t high_pages = 0;
};

// Bytes of the RAM's file. All but the ends of a list are whole pages.
struct Run {
  uint64_t offset;
  uint64_t length;
};

struct GuestMemory {
  uint64_t origin = 0;  // where it is in the guest's own file
  uint64_t length = 0;
  std::vector<Run> runs;
  uint32_t access = 0;  // of a region
};

struct GuestRequest {
  abi::Request request;
  GuestMemory memory;
};

Result<GuestRequest, Refusal> CheckRequest(const frames::Request& frame, const RamLayout& ram);

}  // namespace freeflow::vm
