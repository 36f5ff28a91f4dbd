// A token bucket that may go into debt. It keeps the time up to which the rate has been spent, so
// nothing has to refill it.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/types/clock.h"

namespace freeflow {

class TokenBucket {
 public:
  // 0 lifts the limit. A debt takes no longer to repay than it would have.
  void SetRate(double tokens_per_second, Time now) {
    const double price_ns = tokens_per_second == 0 ? 0 : 1e9 / tokens_per_second;
    if (price_ns == 0) {
      paid_until_ = kFull;
    } else if (paid_until_ > now && price_ns < price_ns_) {
      paid_until_ = now + Whole(Count(paid_until_ - now) * price_ns / price_ns_);
    }
    price_ns_ = price_ns;
  }

  // The bucket holds what the rate gives in `burst`.
  void Spend(uint64_t tokens, Time now, Duration burst) {
    const double cost_ns = static_cast<double>(tokens) * price_ns_ + fraction_ns_;
    const Duration whole = Whole(cost_ns);
    fraction_ns_ = std::min(cost_ns - Count(whole), 1.0);
    paid_until_ = std::max(paid_until_, now - burst) + whole;
  }

  void SetPaidUntil(Time time) {
    if (limits()) paid_until_ = time;
  }
  void ForgiveAfter(Time time) { paid_until_ = std::min(paid_until_, time); }

  // Of a bucket that limits. It is negative during a debt.
  double TokensAt(Time time) const { return Count(time - paid_until_) / price_ns_; }
  Duration TimeFor(uint64_t tokens) const { return Whole(static_cast<double>(tokens) * price_ns_); }

  bool limits() const { return price_ns_ != 0; }
  double price_ns() const { return price_ns_; }
  // It is in debt before this.
  Time paid_until() const { return paid_until_; }

 private:
  static constexpr Time kFull = Time::min() / 4;
  static constexpr double kLongestNs = 1e17;  // three years

  static double Count(Duration duration) { return static_cast<double>(duration.count()); }
  static Duration Whole(double ns) {
    return Duration(static_cast<int64_t>(std::min(ns, kLongestNs)));
  }

  double price_ns_ = 0;  // of a token
  double fraction_ns_ = 0;
  Time paid_until_ = kFull;
};

}  // namespace freeflow
