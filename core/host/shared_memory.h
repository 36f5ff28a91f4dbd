// A range of a container's memory, as mapped into the router.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "core/nic/memory_loss.h"
#include "core/nic/page_runs.h"
#include "core/nic/relay.h"

namespace freeflow {

// The container can change these bytes at any moment. It cannot take them away, unless they are a
// region's and `loss` is set.
struct SharedMemory {
  std::byte* data = nullptr;
  size_t size = 0;
  std::shared_ptr<void> mapping;  // `data` is valid while any copy of this lives
  const MemoryLoss* loss = nullptr;
  uint64_t origin = 0;                     // where it is in its file
  const RelayedRegion* relayed = nullptr;  // of a region, in place of `data`; `mapping` owns it
  // Of a region, in place of `data`: a descriptor that `mapping` owns.
  std::optional<int> dma_buf;
  const PageRuns* runs = nullptr;  // of a region, in place of `data`; `mapping` owns it
  // Those runs end to end, until a NIC has pinned them.
  std::shared_ptr<std::byte> joined;

  bool IsPresent() const {
    return data != nullptr || relayed != nullptr || dma_buf || runs != nullptr;
  }
  // As many of the `most` bytes from `offset` on as lie in one piece, unless the router has none.
  std::span<std::byte> PieceAt(uint64_t offset, uint64_t most) const {
    return runs == nullptr ? std::span(data + offset, most) : runs->PieceAt(offset, most);
  }
};

}  // namespace freeflow
