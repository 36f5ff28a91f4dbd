// Decides whether an acknowledgement waits to leave with the program's answer.
//
// Writing to a stream costs as much as the rest of a small message's trip, so in an exchange of
// questions and answers a separate acknowledgement doubles the latency. But a program may be
// waiting for it. So one is held only after a run of requests that were answered promptly, and a
// hold in vain doubles the run that it takes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "core/types/clock.h"

namespace freeflow::soft {

class AckDelay {
 public:
  static constexpr Duration kPrompt = std::chrono::microseconds(200);
  // Several exchanges long, so that one timer serves many.
  static constexpr Duration kLongest = std::chrono::milliseconds(1);

  // Returns when the acknowledgement has to leave.
  Time OnRequestIn(Time now) {
    if (std::exchange(asked_at_, now) != kNever) answered_ = 0;
    return answered_ >= run_ ? now + kLongest : now;
  }

  void OnRequestOut(Time now) {
    const Time asked_at = std::exchange(asked_at_, kNever);
    if (asked_at == kNever) return;
    answered_ = now - asked_at < kLongest ? answered_ + (now - asked_at < kPrompt) : 0;
    if (answered_ == 2 * kLongestRun) run_ = kShortestRun;
  }

  void OnHeldInVain() { run_ = std::min(2 * run_, kLongestRun); }

 private:
  static constexpr uint64_t kShortestRun = 8;
  static constexpr uint64_t kLongestRun = 256;

  Time asked_at_ = kNever;
  uint64_t answered_ = 0;
  uint64_t run_ = kShortestRun;
};

}  // namespace freeflow::soft
