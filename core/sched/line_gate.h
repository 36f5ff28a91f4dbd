// Keeps the queue inside a NIC short while containers compete for its line. A NIC serves its QPs in
// turn, so whatever waits there is shared by QP, and not as the policy says.
//
// More may be posted while little is under way. But a request can wait at the NIC for ever, for a
// receive or for its peer. So more may also be posted at a pace just below the line's, at which no
// queue grows.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "core/nic/nic.h"
#include "core/sched/token_bucket.h"

namespace freeflow {

class LineGate {
 public:
  explicit LineGate(uint64_t line_bits)
      : usual_bytes_(kQueueBytes + line_bits / 8 * kRoundTripUs / 1'000'000) {
    pace_.SetRate(kPace * static_cast<double>(line_bits) / 8, Time{});
  }

  bool IsInUse(Time now) const { return now < last_post_ + kContestLasts; }

  // Whether another container has posted lately.
  bool IsContested(ContainerId container, Time now) const {
    return now < (container == last_poster_ ? others_until_ : last_post_ + kContestLasts);
  }

  // `urgent`: a QP of high priority has sent lately, so the queue is kept shorter still.
  Time OpensAt(bool urgent) const {
    return bytes_ < (urgent ? nic::kChunkBytes : usual_bytes_) ? Time::min() : pace_.paid_until();
  }

  // Small turns may pass a closed gate, but only so many that the pace still holds.
  bool AdmitsSmallTurn() const { return passed_bytes_ < kQueueBytes; }

  // A batch has grown from `before` to `after` bytes.
  [[gnu::always_inline]] void OnPosted(ContainerId container, uint64_t before, uint64_t after,
                                       Time now, bool urgent) {
    if (std::exchange(last_poster_, container) != container)
      others_until_ = last_post_ + kContestLasts;
    last_post_ = now;
    if (now < others_until_) Pace(after - before, now, urgent);
    bytes_ += std::min(after, kQueueBytes) - std::min(before, kQueueBytes);
  }

  void OnDone(uint64_t batch_bytes) { bytes_ -= std::min(batch_bytes, kQueueBytes); }

 private:
  static constexpr double kPace = 0.95;
  static constexpr Duration kContestLasts = std::chrono::milliseconds(100);
  static constexpr uint64_t kQueueBytes = uint64_t{256} * 1024;
  // What has left the NIC is under way too, until it is acknowledged.
  static constexpr uint64_t kRoundTripUs = 40;
  static constexpr uint64_t kCatchUpBytes = uint64_t{1} << 20;  // after a sleep of the router's
  // A huge message that cannot be cut must not hold up all others for its whole length.
  static constexpr uint64_t kLongestHoldBytes = uint64_t{2} << 20;

  [[gnu::noinline]] void Pace(uint64_t bytes, Time now, bool urgent) {
    const bool was_open = OpensAt(urgent) <= now;
    passed_bytes_ = was_open ? 0 : passed_bytes_ + bytes;
    if (was_open) pace_.ForgiveAfter(now);
    pace_.Spend(std::min(bytes, kLongestHoldBytes), now,
                urgent ? Duration{} : pace_.TimeFor(kCatchUpBytes));
  }

  uint64_t usual_bytes_;
  TokenBucket pace_;
  // A batch counts as one turn at most, so that the next can wait behind a message that is whole.
  uint64_t bytes_ = 0;
  uint64_t passed_bytes_ = 0;  // since it was last open
  ContainerId last_poster_{};
  Time last_post_ = Time::min();
  Time others_until_ = Time::min();
};

}  // namespace freeflow
