// A simulated program's memory, which is plain memory of this process.
#pragma once

#include <cstring>
#include <memory>

#include "core/abi/ring.h"
#include "core/host/shared_memory.h"

namespace freeflow::sim {

// Zeroed, and aligned for a ring.
inline SharedMemory NewMemory(size_t size) {
  constexpr std::align_val_t kAlignment{abi::kApart};
  const std::shared_ptr<void> memory(operator new(size, kAlignment),
                                     [](void* data) { operator delete(data, kAlignment); });
  return {static_cast<std::byte*>(std::memset(memory.get(), 0, size)), size, memory, nullptr,
          reinterpret_cast<uintptr_t>(memory.get())};
}

// The file that a program brings to the target of its migration. Its rings are wherever NewMemory()
// has put them, so that file is the whole address space. `owner` keeps them alive.
inline SharedMemory RingFile(std::shared_ptr<void> owner) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return {reinterpret_cast<std::byte*>(abi::kApart), size_t{1} << 60, std::move(owner), nullptr,
          abi::kApart};
}

}  // namespace freeflow::sim
