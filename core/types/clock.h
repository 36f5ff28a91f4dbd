// Time as the core sees it: nanoseconds on a monotonic clock that the caller owns.
#pragma once

#include <chrono>
#include <cstdint>

namespace freeflow {

using Duration = std::chrono::nanoseconds;
using Time = std::chrono::nanoseconds;  // since the caller's epoch

inline constexpr Time kNever = Time::max();

// The wait that a QP's `timeout` attribute encodes. The caller handles 0, which means "for ever".
constexpr Duration AckTimeout(uint8_t timeout) { return Duration(int64_t{4096} << (timeout & 31)); }

// The wait that a QP's `min_rnr_timer` attribute encodes: 10, 20, 30, 40, 60, 80, 120 µs and so on,
// with 0 as the longest.
constexpr Duration RnrDelay(uint8_t timer) {
  constexpr Duration kUnit = std::chrono::microseconds(10);
  const int code = (timer & 31) == 0 ? 32 : (timer & 31);
  if (code == 1) return kUnit;
  return kUnit * ((int64_t{2} + code % 2) << (code / 2 - 1));
}

}  // namespace freeflow
