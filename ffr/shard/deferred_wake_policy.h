// Decides which program may put off waking the router. It only decides: pacer.h observes and acts.
//
// A program that posts a stream of requests to a router that cannot spin would wake it for each,
// which costs more than a small request does. So for that program the wake-up is deferred: the
// program wakes it when it begins to wait for a completion, and the router looks by itself soon
// if not. Every other program wakes it at once.
#pragma once

#include <cstdint>

#include "core/abi/ring.h"
#include "core/types/clock.h"
#include "ffr/shard/loss_count.h"

namespace freeflow::router {

class DeferredWakePolicy {
 public:
  // The longest deferral. Several hundred requests long, so that one timer serves many.
  static constexpr Duration kLongestDeferral = std::chrono::microseconds(500);
  // A sleep that is longer was not between two requests of a stream.
  static constexpr Duration kLongestGap = std::chrono::microseconds(100);
  // A stream is so many wake-ups in a row by one program, with no answer between.
  static constexpr int kWakeUpsOfAStream = 3;
  // Then the program has to show again that it sends a stream.
  static constexpr Duration kOfferTime = std::chrono::milliseconds(10);
  // A program may wait in a way that the library does not see, such as on its own memory. Its
  // requests are then late. So many of those, among few that are not, end deferring for a while.
  static constexpr int kLateDeferralsToRest = 4;
  static constexpr int kTimelyDeferralsPerLate = 128;
  static constexpr Duration kRestTime = std::chrono::seconds(1);

  // The program that need not wake the router now, or null. Only compare the pointer.
  const abi::DoorbellPage* Streamer(Time now) const {
    return now < offered_until_ ? streamer_ : nullptr;
  }

  void OnWake(Duration slept);
  // `sender` is the program whose sends the poll took last, or null. `answered`: the poll took
  // bytes from another host instead.
  void OnPoll(Time now, const abi::DoorbellPage* sender, bool answered);

 private:
  enum class Sleep : uint8_t { kNone, kShort, kLong };

  Sleep sleep_ = Sleep::kNone;  // since the last poll
  const abi::DoorbellPage* last_sender_ = nullptr;
  int wake_ups_ = 0;  // by it
  const abi::DoorbellPage* streamer_ = nullptr;
  Time offered_until_{};
  LossCount late_deferrals_{kLateDeferralsToRest - 1, kTimelyDeferralsPerLate};
  Time rest_until_{};
};

}  // namespace freeflow::router
