// Private memory for the library itself. An inaccessible page lies below each block, so the block
// is never taken for a gap between the program's regions (memory/arena/arena.h), and a stack in it
// is guarded.
#pragma once

#include <sys/mman.h>

#include <cstddef>

#include "ffl/runtime/syscall.h"

namespace freeflow::ffl {

// Null if there is no memory.
inline std::byte* MapOwnPages(size_t bytes) {
  const int64_t base = Syscall(SYS_mmap, nullptr, kPageSize + bytes, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (base < 0) return nullptr;
  Syscall(SYS_mprotect, base, kPageSize, PROT_NONE);
  return PointerTo<std::byte>(base + kPageSize);
}

inline void UnmapOwnPages(void* block, size_t bytes) {
  Syscall(SYS_munmap, reinterpret_cast<uintptr_t>(block) - kPageSize, kPageSize + bytes);
}

}  // namespace freeflow::ffl
