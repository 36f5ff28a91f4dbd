// Decides whether the thread that raises completion events waits awake for a peer's next message.
//
// A message to a sleeping program wakes that thread and then the program, and waking a thread on an
// idle core takes longer than all else. In a dense exchange, lingering saves the first wake-up.
#pragma once

#include <cstdint>

#include "ffl/runtime/clock.h"

namespace freeflow::ffl::direct {

// Times are in nanoseconds.
class LingerPolicy {
 public:
  static constexpr int64_t kLingerTime = kMillisecond / 20;
  // An exchange is slower while nobody lingers, so a gap of this length still counts as dense.
  static constexpr int64_t kLongestDenseGap = 3 * kLingerTime;
  // After so many lingers in a row in vain, there is none until the next period. Periods begin at
  // the same moment in every process, since an exchange may become dense only if both ends linger.
  static constexpr int kMostMisses = 16;
  static constexpr int64_t kPeriod = 10 * kMillisecond;
  // A yield to a thread that computes loses the core for a time slice. Waking from sleep does not.
  static constexpr int64_t kLostCore = kMillisecond;
  static constexpr int64_t kRestAfterLostCore = kSecond / 4;

  // The thread has raised the events that were due. True if it should linger.
  bool OnEvents(int64_t now) {
    const bool is_dense = now - last_events_ < kLongestDenseGap;
    if (now / kPeriod != last_events_ / kPeriod) misses_ = 0;
    last_events_ = now;
    return is_dense && misses_ < kMostMisses && now >= rest_until_;
  }

  void OnLingered(int64_t now, bool has_message) {
    misses_ = has_message ? 0 : misses_ + 1;
    if (now - last_events_ > kLostCore) rest_until_ = now + kRestAfterLostCore;
  }

 private:
  int64_t last_events_ = 0;
  int64_t rest_until_ = 0;
  int misses_ = 0;
};

}  // namespace freeflow::ffl::direct
