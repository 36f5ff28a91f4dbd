// Decides whether an idle router spins or sleeps, and whether it may run at real-time priority.
// It only decides: pacer.h observes and acts.
//
// Spinning answers a request in well under a microsecond if the router has a core to itself. On a
// core that a program needs, it holds that program off for a time slice, some milliseconds.
#pragma once

#include <cstdint>

#include "core/types/clock.h"
#include "ffr/shard/loss_count.h"

namespace freeflow::router {

class SpinPolicy {
 public:
  // How long after its last work the router goes on spinning.
  static constexpr Duration kSpinTime = std::chrono::microseconds(250);
  // A poll with no work that comes this late means that someone else had the core.
  static constexpr Duration kPreemptionGap = std::chrono::microseconds(500);
  static constexpr Duration kRestAfterPreemptions = std::chrono::milliseconds(50);
  // At real-time priority, the router runs for at most this long at a stretch and 4/5 of the time.
  static constexpr Duration kRealtimeBurst = std::chrono::milliseconds(1);
  static constexpr Duration kRestAfterBurst = std::chrono::milliseconds(20);

  // How long a router that shares a core waits for an answer from a program on another core.
  static constexpr Duration kLingerTime = std::chrono::microseconds(40);
  static constexpr Duration kLingerTimeBetweenHosts = std::chrono::microseconds(100);

  void OnPoll(Time now, bool worked);
  // The poll took a send from a program that is on the router's core, or on another.
  void OnSend(Time now, bool from_this_core);
  // The poll took bytes from another host, which may be the answer to a send.
  void OnStreamInput(Time now);
  // A yield on a core that seemed free took that long.
  void OnYield(Time now, Duration took);
  // The router has slept since its last poll. Returns for how long.
  Duration OnWake(Time now);

  // Judges by the recent past; the caller knows whether a program is on this core now.
  bool SpinningPays(Time now) const {
    return now - last_work_ < kSpinTime && long_gaps_ < kLongGapsToStop && now >= rest_until_;
  }
  // Waking a thread on another core takes an interrupt, which costs several times a wake-up on the
  // waker's own. So if the last send from this core was soon answered from another, the router
  // waits for the answer to this one before it gives the core back. It never spends the last of
  // its real-time credit on that.
  bool LingeringPays(Time now) const {
    return awaiting_answer_ && was_answered_ && now - asked_at_ < linger_time_ &&
           realtime_credit_ > kRealtimeBurst / 4;
  }
  // Something that is not one of the programs has taken the core from a spin lately.
  bool HasRival(Time now) const { return now < rest_until_; }
  bool MayRunRealtime(Time now) const { return now >= no_realtime_until_; }

 private:
  static constexpr int kLongGapsToStop = 3;
  // A yield that finds nobody waiting takes under a microsecond.
  static constexpr Duration kLostYield = std::chrono::microseconds(4);
  static constexpr int kLostYieldsToRest = 4;
  static constexpr int kYieldsPerLoss = 16;

  Time last_poll_{};
  Time last_work_{};
  bool idle_ = true;
  int long_gaps_ = 0;  // in a row, each of which outlasted a spin
  Time asked_at_{};
  Duration linger_time_ = kLingerTime;
  bool awaiting_answer_ = false;
  bool was_answered_ = false;
  Time last_preemption_ = -kRestAfterPreemptions;
  LossCount lost_yields_{kLostYieldsToRest - 1, kYieldsPerLoss};
  Time rest_until_{};
  Duration realtime_credit_ = kRealtimeBurst;
  Time no_realtime_until_{};
};

}  // namespace freeflow::router
