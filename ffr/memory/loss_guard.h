// Keeps the router alive when it touches a mapping whose file a container has truncated.
#pragma once

#include <cstddef>
#include <span>

#include "core/nic/memory_loss.h"

namespace freeflow::router {

// While it lives, the first SIGBUS inside the range turns all of the range into private zeros and
// sets the flag. The access then goes on. Any thread may make, use or destroy one.
class LossGuard {
 public:
  explicit LossGuard(std::span<std::byte> range);
  ~LossGuard();
  LossGuard(const LossGuard&) = delete;
  LossGuard& operator=(const LossGuard&) = delete;

  const MemoryLoss& loss() const { return loss_; }

 private:
  static bool Absorb(const std::byte* address);

  std::span<std::byte> range_;
  MemoryLoss loss_{false};
};

}  // namespace freeflow::router
