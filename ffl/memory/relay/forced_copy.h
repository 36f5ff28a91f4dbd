// Copies to or from the program's memory whatever mprotect() has said of it, as a NIC does.
#pragma once

#include <fcntl.h>
#include <sys/uio.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <span>
#include <utility>

#include "ffl/runtime/syscall.h"

namespace freeflow::ffl {

// `call` is SYS_pread64, which fills `bytes`, or SYS_pwrite64. Returns an errno value, or 0.
inline int CopyByForce(int64_t call, std::span<const iovec> places, std::byte* bytes) {
  const int64_t memory = Syscall(SYS_open, "/proc/thread-self/mem", O_RDWR | O_CLOEXEC);
  const bool copied = std::ranges::all_of(places, [&](const iovec& place) {
    return Syscall(call, memory, std::exchange(bytes, bytes + place.iov_len), place.iov_len,
                   place.iov_base) == static_cast<int64_t>(place.iov_len);
  });
  Syscall(SYS_close, memory);
  return copied ? 0 : EFAULT;
}

}  // namespace freeflow::ffl
