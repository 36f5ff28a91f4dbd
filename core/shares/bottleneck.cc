#include "core/shares/bottleneck.h"

#include <algorithm>
#include <numeric>

namespace freeflow::shares {
namespace {

using Contenders = Bottleneck::Contenders;

constexpr double kGrowth = 1.05;
// Long messages show a rate, and a cap's effect, only after a while.
constexpr int kIntervalsWithBursts = 8;
constexpr int kReviewsPerCheck = 6;
// The first reviews after a check still show the caps from before it.
constexpr int kStaleReviews = 2;
// Of its share, an aggregate that is short must gain this much within some checks.
constexpr double kLeastGain = 0.01;
constexpr int kChecksWithoutGain = 4;
// Caps on a guess may waste this part of the total, and of two lines however many contend.
constexpr double kMostWaste = 0.13;
constexpr double kMostLines = 2;
constexpr int kFirstReviews = 5;
constexpr int kChecksBetweenTrials = 200;
// After each failed try, the next one is twice as far away.
constexpr int kIntervalsUntilRetry = 250;
constexpr int kMostDoublings = 6;

bool IsShort(const Contender& one, double rate, double share) {
  return !one.is_capped() && one.is_congested() && rate < (1 - 2 * kTolerance) * share;
}

void GiveUp(Contender& one, Duration interval, Time now) {
  one.checks_without_gain = 0;
  one.ceiling = one.mean_rate;
  // Its rivals may be in another tier.
  one.tier = one.tier == 0 ? 1 : 0;
  one.tier_since = now;
  one.ceiling_until = now + interval * (kIntervalsUntilRetry << one.ceilings);
  one.ceilings = std::min(one.ceilings + 1, kMostDoublings);
}

// What is taken from one that shares no link with those that are short goes to waste. So the caps
// keep the total near what it was at first. The first review may count a newcomer twice.
double FindMostCutOnGuess(Contenders contenders, uint64_t line_bits) {
  double first_total = 0;
  for (Contender* one : contenders) {
    // While the NIC empties its queue, the rate is still the one without a cap.
    const bool drains = one->rate() > (1 + 3 * kTolerance) * one->cap;
    if (one->reviews < kFirstReviews)
      one->first_rate += (one->rate() - one->first_rate) / std::max<int>(one->reviews, 1);
    if (one->reviews < 2 * kFirstReviews) {
      ++one->reviews;
      if (drains) one->first_rate = std::min(one->first_rate, (one->first_rate + one->rate()) / 2);
    }
    first_total += one->first_rate;
  }
  return TotalRate(contenders) - first_total +
         kMostWaste * std::min(first_total, kMostLines * static_cast<double>(line_bits));
}

}  // namespace

std::vector<double> Bottleneck::FindShares(Contenders contenders, Time now) const {
  bool is_full = false;
  std::vector<double> most;
  for (Contender* one : contenders) {
    if (now >= one->ceiling_until || one->rate() > (1 + 2 * kTolerance) * one->ceiling)
      one->ceiling = HUGE_VAL;
    const bool wants_more = one->is_congested() || one->claim.hindrance == cause_;
    most.push_back(std::min({one->ceiling, one->ingress_cap, wants_more ? HUGE_VAL : one->rate()}));
    is_full = is_full || (one->is_congested() && one->rate() < (1 - kTolerance) * most.back());
  }
  const double total = TotalRate(contenders);
  return DivideByTerms(is_full ? total : std::max(kGrowth * total, slack_.capacity()), contenders,
                       most);
}

bool Bottleneck::IsContested(Contenders contenders, Time now) {
  if (trials_.is_active() || std::ranges::any_of(contenders, &Contender::is_capped)) return true;
  const std::vector<double> shares = FindShares(contenders, now);
  for (size_t i = 0; const Contender* one : contenders) {
    if (IsShort(*one, one->rate(), shares[i++])) return true;
  }
  Restart(contenders);
  return false;
}

void Bottleneck::SetCaps(Contenders contenders, std::span<const double> shares, double cut) const {
  std::vector<double> excesses(contenders.size());
  double capped_shares = 0;
  for (size_t i = 0; i < contenders.size(); ++i) {
    Contender& one = *contenders[i];
    // Behind a cap, a QP's own rate recovers. Without the cap it would crowd out the others.
    const bool stays =
        one.is_capped() &&
        (one.claim.hindrance == cause_ ||
         (one.is_congested() && one.rate() > (1 - 3 * kTolerance) * std::min(one.cap, shares[i])));
    if (!stays && one.rate() <= (1 + kTolerance) * shares[i]) {
      one.cap = HUGE_VAL;
      continue;
    }
    // One that is above its cap is only emptying the NIC's queue.
    excesses[i] = std::max(std::min(one.rate(), one.cap) - shares[i], 0.0);
    one.cap = shares[i];
    capped_shares += shares[i];
  }
  const double excess = std::reduce(excesses.begin(), excesses.end());
  const double kept = excess == 0 ? 0 : 1 - std::clamp(cut / excess, 0.0, 1.0);
  const double raise = cut < 0 && capped_shares != 0 ? -cut / 2 / capped_shares : 0;
  for (size_t i = 0; Contender * one : contenders) {
    if (one->is_capped()) one->cap += kept * excesses[i] + raise * one->cap;
    ++i;
  }
}

Contender* Bottleneck::FindStalled(Contenders contenders, std::span<const double> shares) {
  Contender* shortest = nullptr;
  double least_part = 1;
  for (size_t i = 0; Contender * one : contenders) {
    const double share = shares[i++];
    const bool is_short = IsShort(*one, one->mean_rate, share);
    if (!is_short || one->mean_rate > one->best_rate + kLeastGain * share) {
      one->best_rate = is_short ? one->mean_rate : 0;
      one->checks_without_gain = 0;
      if (!is_short && one->ceiling == HUGE_VAL) one->ceilings = 0;
      continue;
    }
    if (one->mean_rate < (1 - 2 * kTolerance) * one->best_rate) one->best_rate = one->mean_rate;
    if (++one->checks_without_gain >= (slack_.is_crowded() ? 3 : 1) * kChecksWithoutGain &&
        one->mean_rate < least_part * share) {
      shortest = one;
      least_part = one->mean_rate / share;
    }
  }
  return shortest;
}

// Returns whether any has left.
bool Bottleneck::EndTrials(Contenders contenders, Time now) {
  bool any_left = false;
  for (Contender* one : contenders) {
    if (std::exchange(one->verdict, {}) != Verdict::kHasRoom) continue;
    any_left = true;
    one->cap = HUGE_VAL;
    one->tier = std::min<int>(one->tier + 1, UINT8_MAX);
    one->tier_since = now;
    one->reviews = 0;
  }
  return any_left;
}

void Bottleneck::Check(Contenders contenders, std::span<const double> shares, Duration interval,
                       Time now) {
  for (Contender* one : contenders)
    one->mean_rate = std::exchange(one->rate_sum, 0) / (kReviewsPerCheck - kStaleReviews);
  const bool were_trials_active = trials_.is_active();
  if (is_guess()) trials_.OnCheck(contenders);
  if (trials_.is_active()) return;
  if (were_trials_active && EndTrials(contenders, now)) return Restart(contenders);
  // Shares that hold prove nothing, since caps on bystanders make them hold too.
  if (--checks_until_trials_ <= 0 && trials_.has_settled()) {
    checks_until_trials_ = kChecksBetweenTrials;
    return trials_.BeginRound(contenders);
  }
  Contender* stalled = FindStalled(contenders, shares);
  if (stalled == nullptr) return;
  // If it is only waiting for the first trials, it gets some more time.
  if (!is_guess() || checks_until_trials_ > kChecksUntilTrials ||
      stalled->checks_without_gain > 4 * kChecksWithoutGain)
    GiveUp(*stalled, interval, now);
}

void Bottleneck::Restart(Contenders contenders) {
  *this = {cause_, line_bits_};
  for (Contender* one : contenders) {
    one->checks_without_gain = 0;
    if (!one->is_capped()) one->reviews = 0;
    one->rate_sum = one->best_rate = 0;
  }
}

void Bottleneck::Review(Contenders contenders, Duration interval, Time now) {
  // Each review needs new rates.
  if (now < next_review_) return;
  const bool has_bursts =
      std::ranges::any_of(contenders, [](const Contender* one) { return one->claim.is_bursty; });
  next_review_ = now + (has_bursts ? kIntervalsWithBursts * interval : interval * 3 / 4);
  const std::vector<double> shares = FindShares(contenders, now);
  if (!trials_.is_active()) {
    const double cut = slack_.FindCut(contenders, shares, is_guess() ? 0 : line_bits_);
    SetCaps(contenders, shares,
            is_guess() ? std::min(cut, FindMostCutOnGuess(contenders, line_bits_)) : cut);
  }
  if (++reviews_ <= kStaleReviews) return;
  for (Contender* one : contenders) one->rate_sum += one->rate();
  if (reviews_ < kReviewsPerCheck) return;
  reviews_ = 0;
  Check(contenders, shares, interval, now);
}

}  // namespace freeflow::shares
