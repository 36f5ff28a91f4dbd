// System calls that bypass libc.
//
// The library's own calls must not come back through its interposers, set off another library's
// memory hooks, act as cancellation points or touch errno, which may lie on a page that is moving.
#pragma once

#include <sys/syscall.h>

#include <cerrno>
#include <cstdint>
#include <type_traits>

#include "ffl/processor/instructions.h"

namespace freeflow::ffl {

template <typename T>
[[gnu::always_inline]] inline int64_t SyscallWord(T value) {
  if constexpr (std::is_pointer_v<T> || std::is_null_pointer_v<T>) {
    return reinterpret_cast<int64_t>(value);
  } else {
    return static_cast<int64_t>(value);
  }
}

// Returns the result, or minus the error.
template <typename A = int, typename B = int, typename C = int, typename D = int, typename E = int,
          typename F = int>
[[gnu::always_inline]] inline int64_t Syscall(int64_t number, A a = 0, B b = 0, C c = 0, D d = 0,
                                              E e = 0, F f = 0) {
  return EnterKernel(number, SyscallWord(a), SyscallWord(b), SyscallWord(c), SyscallWord(d),
                     SyscallWord(e), SyscallWord(f));
}

template <typename... Arguments>
int64_t Uninterrupted(Arguments... arguments) {
  for (;;) {
    const int64_t result = Syscall(arguments...);
    if (result != -EINTR) return result;
  }
}

// The errno value in a Syscall() result, or 0.
constexpr int ErrorOf(int64_t result) { return result < 0 ? static_cast<int>(-result) : 0; }

constexpr uintptr_t PageDown(uintptr_t address) { return address & ~(kPageSize - 1); }
constexpr uintptr_t PageUp(uintptr_t address) { return PageDown(address + kPageSize - 1); }

template <typename T>
T* PointerTo(uint64_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace freeflow::ffl
