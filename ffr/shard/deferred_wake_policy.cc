#include "ffr/shard/deferred_wake_policy.h"

#include <utility>

namespace freeflow::router {

void DeferredWakePolicy::OnWake(Duration slept) {
  sleep_ = slept > kLongestGap ? Sleep::kLong : Sleep::kShort;
}

void DeferredWakePolicy::OnPoll(Time now, const abi::DoorbellPage* sender, bool answered) {
  const Sleep sleep = std::exchange(sleep_, Sleep::kNone);
  if (answered) wake_ups_ = 0;
  if (sender != nullptr && std::exchange(last_sender_, sender) != sender) wake_ups_ = 0;
  if (sleep == Sleep::kNone) return;

  if (sender != nullptr && sender == Streamer(now)) {
    if (late_deferrals_.Add(sleep == Sleep::kLong)) rest_until_ = now + kRestTime;
  } else if (sender != nullptr && ++wake_ups_ >= kWakeUpsOfAStream && now >= rest_until_) {
    streamer_ = sender;
    offered_until_ = now + kOfferTime;
    wake_ups_ = 0;
  }
  if (sleep == Sleep::kLong) {
    offered_until_ = {};
    wake_ups_ = 0;
  }
}

}  // namespace freeflow::router
