// Holds something to a Limit, with one token bucket for bytes and one for requests.
#pragma once

#include <algorithm>

#include "core/sched/scheduling_policy.h"
#include "core/sched/token_bucket.h"

namespace freeflow {

class Limiter {
 public:
  // What has not been used stays on offer for this long, so a router or a program that has waited
  // for a core catches up.
  static constexpr Duration kBurst = std::chrono::milliseconds(10);
  // Debts are looked at on these ticks alone, so all limits together wake the router that often.
  static constexpr Duration kTick = std::chrono::milliseconds(1);

  static Time TickFrom(Time time) { return std::chrono::ceil<std::chrono::milliseconds>(time); }

  void Set(const Limit& limit, Time now) {
    bytes_.SetRate(static_cast<double>(limit.bits) / 8, now);
    requests_.SetRate(static_cast<double>(limit.requests), now);
    limits_ = limit != Limit{};
  }

  void Spend(const Work& work, Time now) {
    if (bytes_.limits()) bytes_.Spend(work.bytes, now, kBurst);
    if (requests_.limits()) requests_.Spend(work.requests, now, kBurst);
  }

  Balance BalanceAt(Time now) const {
    return {std::max(bytes_.paid_until() - now, -kBurst).count(),
            std::max(requests_.paid_until() - now, -kBurst).count()};
  }

  void SetBalance(const Balance& balance, Time now) {
    constexpr Duration kLongestDebt = std::chrono::hours(24 * 365);
    bytes_.SetPaidUntil(now + std::clamp(Duration(balance.bytes_ns), -kBurst, kLongestDebt));
    requests_.SetPaidUntil(now + std::clamp(Duration(balance.requests_ns), -kBurst, kLongestDebt));
  }

  // When the debts are repaid.
  Time OpensAt() const { return std::max(bytes_.paid_until(), requests_.paid_until()); }

  // How far into debt others can have taken it, with requests of up to that size.
  Duration UsualDebt(uint64_t request_bytes) const {
    return kTick + std::max(bytes_.TimeFor(request_bytes), requests_.TimeFor(1));
  }

  // Lowers the allowance to what has been earned by then, but not to nothing.
  void Trim(Work& allowance, Time time) const {
    const auto trimmed = [time](const TokenBucket& bucket, uint64_t most) {
      if (!bucket.limits()) return most;
      return static_cast<uint64_t>(
          std::clamp(bucket.TokensAt(time), 1.0, static_cast<double>(most)));
    };
    allowance = {trimmed(bytes_, allowance.bytes),
                 static_cast<uint32_t>(trimmed(requests_, allowance.requests))};
  }

  bool limits() const { return limits_; }
  // 0 with no such limit.
  double ns_per_byte() const { return bytes_.price_ns(); }
  double ns_per_request() const { return requests_.price_ns(); }

 private:
  bool limits_ = false;
  TokenBucket bytes_;
  TokenBucket requests_;
};

}  // namespace freeflow
