// Keeps the queue inside a NIC short. A NIC serves its QPs in turn, so whatever waits there is
// shared by QP, and not as the policy says.
//
// More may be posted while little is under way. But a request can wait at the NIC for ever, for a
// receive or for its peer. So more may also be posted at a pace just below the line's, at which no
// queue grows.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/nic.h"
#include "core/token_bucket.h"

namespace freeflow {

class NicBacklog {
 public:
  // It bounds nothing for a NIC that has no line.
  explicit NicBacklog(uint64_t line_bits) {
    pace_.SetRate(kPace * static_cast<double>(line_bits) / 8, Time{});
  }

  // A hurried shard keeps the queue shorter still, for the sake of a high priority.
  Time OpensAt(bool hurried) const {
    return bytes_ < (hurried ? nic::kPieceBytes : kUsualBytes) ? Time::min() : pace_.paid_until();
  }

  void OnPosted(uint64_t bytes, Time now, bool hurried) {
    if (!pace_.limits()) return;
    bytes_ += Counted(bytes);
    pace_.ForgiveAfter(now);
    pace_.Spend(Counted(bytes), now, hurried ? Duration{} : pace_.TimeFor(kCatchUpBytes));
  }

  void OnDone(uint64_t bytes) {
    if (pace_.limits()) bytes_ -= Counted(bytes);
  }

 private:
  static constexpr double kPace = 0.95;
  static constexpr uint64_t kUsualBytes = uint64_t{256} * 1024;
  static constexpr uint64_t kCatchUpBytes = uint64_t{1} << 20;  // after a sleep of the router's

  // A huge message that cannot be cut must not hold up all others for its whole length.
  static uint64_t Counted(uint64_t bytes) { return std::min(bytes, uint64_t{2} << 20); }

  TokenBucket pace_;
  uint64_t bytes_ = 0;
};

}  // namespace freeflow
