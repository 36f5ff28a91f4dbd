#include "ffr/shard/spin_policy.h"

#include <algorithm>
#include <utility>

namespace freeflow::router {

void SpinPolicy::OnPoll(Time now, bool worked) {
  const Duration elapsed = now - last_poll_;
  last_poll_ = now;

  realtime_credit_ -= elapsed;
  if (realtime_credit_ < Duration::zero()) {
    realtime_credit_ = {};
    no_realtime_until_ = now + kRestAfterBurst;
  }
  // Once may be an interrupt or the hypervisor. Twice in a short while is a rival.
  if (idle_ && elapsed > kPreemptionGap) {
    if (now - last_preemption_ < kRestAfterPreemptions / 4)
      rest_until_ = now + kRestAfterPreemptions;
    last_preemption_ = now;
  }
  if (worked) {
    if (idle_)
      long_gaps_ = now - last_work_ < kSpinTime ? 0 : std::min(long_gaps_ + 1, kLongGapsToStop);
    last_work_ = now;
  }
  idle_ = !worked;
}

void SpinPolicy::OnSend(Time now, bool from_this_core) {
  // An answer that had to wake the router is late by that much.
  if (awaiting_answer_) was_answered_ = !from_this_core && now - asked_at_ < 2 * kLingerTime;
  if (awaiting_answer_) linger_time_ = kLingerTime;
  awaiting_answer_ = from_this_core;
  asked_at_ = now;
}

void SpinPolicy::OnStreamInput(Time now) {
  if (!std::exchange(awaiting_answer_, false)) return;
  linger_time_ = kLingerTimeBetweenHosts;
  was_answered_ = now - asked_at_ < 2 * linger_time_;
}

void SpinPolicy::OnYield(Time now, Duration took) {
  if (lost_yields_.Add(took > kLostYield)) rest_until_ = now + kRestAfterPreemptions;
}

Duration SpinPolicy::OnWake(Time now) {
  const Duration slept = now - std::exchange(last_poll_, now);
  realtime_credit_ = std::min(realtime_credit_ + 4 * slept, kRealtimeBurst);
  return slept;
}

}  // namespace freeflow::router
