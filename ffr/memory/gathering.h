// Builds one ring's or one region's memory from runs of a virtual machine's pages. They come in
// several requests (abi::GatherPages), so that no request keeps the shard for long.
#pragma once

#include <memory>
#include <span>

#include "ffr/memory/memory_mapper.h"

namespace freeflow::router {

class Gathering {
 public:
  // After a refusal, the next request must be a first one.
  Verdict Add(MemoryMapper& mapper, const abi::GatherPages& request,
              std::span<const abi::Extent> extents, std::span<const os::UniqueFd> files,
              const MemoryRequest& terms);
  // Once all runs have come.
  Result<SharedMemory, Refusal> Take(const abi::Extent& extent, MemoryUse use);

 private:
  struct Whole {
    abi::GatherPages request;
    SharedMemory ram;
    std::shared_ptr<PageRuns> runs;
    std::shared_ptr<Mapping> joined;  // for a ring, or for a NIC that pins
    uint64_t lead_bytes = 0;          // before the first byte, in its page
  };

  static Verdict Begin(Whole& whole, MemoryMapper& mapper, bool is_pinned);
  static Verdict Append(Whole& whole, MemoryMapper& mapper, const abi::Extent& extent,
                        const MemorySource& source);

  std::optional<Whole> whole_;
};

}  // namespace freeflow::router
