// Keeps the queue inside a NIC short. A NIC serves its QPs in turn, so whatever waits there is
// shared by QP, and not as the policy says.
//
// More may be posted while little is under way. But a request can wait at the NIC for ever, for a
// receive or for its peer. So more may also be posted at a pace just below the line's, at which no
// queue grows.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/nic/nic.h"
#include "core/sched/token_bucket.h"

namespace freeflow {

class NicBacklog {
 public:
  // It bounds nothing for a NIC that has no line.
  explicit NicBacklog(uint64_t line_bits)
      : usual_bytes_(kQueueBytes + line_bits / 8 * kRoundTripUs / 1'000'000) {
    pace_.SetRate(kPace * static_cast<double>(line_bits) / 8, Time{});
  }

  // `urgent`: a QP of high priority has sent lately, so the queue is kept shorter still.
  Time OpensAt(bool urgent) const {
    return bytes_ < (urgent ? nic::kChunkBytes : usual_bytes_) ? Time::min() : pace_.paid_until();
  }

  void OnPosted(uint64_t bytes, Time now, bool urgent) {
    if (!pace_.limits()) return;
    bytes_ += std::min(bytes, kQueueBytes);
    pace_.ForgiveAfter(now);
    pace_.Spend(std::min(bytes, kLongestHoldBytes), now,
                urgent ? Duration{} : pace_.TimeFor(kCatchUpBytes));
  }

  void OnDone(uint64_t bytes) {
    if (pace_.limits()) bytes_ -= std::min(bytes, kQueueBytes);
  }

 private:
  static constexpr double kPace = 0.95;
  static constexpr uint64_t kQueueBytes = uint64_t{256} * 1024;
  // What has left the NIC is under way too, until it is acknowledged.
  static constexpr uint64_t kRoundTripUs = 40;
  static constexpr uint64_t kCatchUpBytes = uint64_t{1} << 20;  // after a sleep of the router's
  // A huge message that cannot be cut must not hold up all others for its whole length.
  static constexpr uint64_t kLongestHoldBytes = uint64_t{2} << 20;

  uint64_t usual_bytes_;
  TokenBucket pace_;
  // A batch counts as one turn at most, so that the next can wait behind a message that is whole.
  uint64_t bytes_ = 0;
};

}  // namespace freeflow
