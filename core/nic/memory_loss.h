// Memory that its container can take away, as by truncating a file.
#pragma once

#include <atomic>

namespace freeflow {

// Touching memory that has gone does no harm: whoever mapped it sets this flag before the access
// returns, and the bytes mean nothing from then on. So copy first, and then look at the flag.
using MemoryLoss = std::atomic<bool>;

// `loss` is null for memory that cannot go.
inline bool IsLost(const MemoryLoss* loss) {
  std::atomic_signal_fence(std::memory_order_seq_cst);
  return loss != nullptr && loss->load(std::memory_order_relaxed);
}

}  // namespace freeflow
