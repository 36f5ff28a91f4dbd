// Pins pages. Unlike mlock(), a pin also stops the kernel from moving them. It lasts while any
// process has the descriptor behind it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/types/result.h"
#include "ffo/base/os/unique_fd.h"

namespace freeflow::vm {

class PinTable {
 public:
  using Pinned = std::shared_ptr<void>;

  // Some MiB of one file. The pin outlasts the mapping, and ends with the result.
  Result<Pinned> Pin(std::span<std::byte> pages, bool for_writing);

 private:
  using Slot = uint32_t;

  // As an io_uring's registered buffer, which the kernel pins for writing.
  Result<Pinned> PinInRing(std::span<std::byte> pages);
  Result<> AddRing();
  bool Set(Slot slot, std::span<std::byte> pages);

  std::vector<os::UniqueFd> rings_;
  std::vector<Slot> free_slots_;
};

}  // namespace freeflow::vm
