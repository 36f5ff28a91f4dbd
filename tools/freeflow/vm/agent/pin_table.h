// Pins pages as io_uring's registered buffers. Unlike mlock(), that also stops the kernel from
// moving them, and it lasts while any process has the ring's descriptor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/types/result.h"
#include "ffo/base/os/unique_fd.h"

namespace freeflow::vm {

class PinTable {
 public:
  using Slot = uint32_t;

  // At most 1 GiB of one file, mapped for writing. The pin outlasts the mapping.
  Result<Slot> Pin(std::span<std::byte> pages);
  void Unpin(Slot slot);

 private:
  Result<> AddRing();
  bool Set(Slot slot, std::span<std::byte> pages);

  std::vector<os::UniqueFd> rings_;
  std::vector<Slot> free_slots_;
};

}  // namespace freeflow::vm
