// Time, without libc.
#pragma once

#include <cstdint>
#include <ctime>

#include "ffl/runtime/syscall.h"

namespace freeflow::ffl {

inline constexpr int64_t kMillisecond = 1'000'000;
inline constexpr int64_t kSecond = 1000 * kMillisecond;

[[gnu::always_inline]] inline timespec TimespecOf(int64_t nanoseconds) {
  return {nanoseconds / kSecond, nanoseconds % kSecond};
}

[[gnu::always_inline]] inline int64_t NowNanoseconds(clockid_t clock = CLOCK_MONOTONIC) {
  timespec time{0, 0};
  Syscall(SYS_clock_gettime, clock, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

inline void Nap(int64_t nanoseconds) {
  const timespec time = TimespecOf(nanoseconds);
  Syscall(SYS_nanosleep, &time, nullptr);
}

}  // namespace freeflow::ffl
