#include "core/shares/slack.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace freeflow::shares {
namespace {

// The slack grows while it is taken up at once, and shrinks while it isn't.
constexpr double kLeastSlack = 0.04;
constexpr double kMostSlack = 0.25;
constexpr double kSlackFactor = 1.5;
constexpr double kSlackWithBursts = 0.06;
constexpr double kSmoothing = 0.25;
constexpr int kSteadyGains = 3;
constexpr double kQuickGain = 0.01;  // of the total, in one review
// While nobody gains, the caps leave a port at least so full.
constexpr double kLeastOfLine = 0.8;

}  // namespace

// Bursts that cannot be paced may keep those that are short from ever using their shares, so the
// caps never leave more of the link unused than this slack.
double Slack::FindCutWithBursts(double total) {
  slow_total_ += (slow_total_ == 0 ? 1 : kSmoothing) * (smooth_total_ - slow_total_);
  peak_ = std::max(peak_, slow_total_);
  capacity_ =
      std::max({is_crowded_ ? 0 : capacity_, smooth_total_, (1 - kSlackWithBursts / 2) * peak_});
  return total - (1 - kSlackWithBursts) * capacity_;
}

double Slack::FindCut(std::span<Contender* const> contenders, std::span<const double> shares,
                      uint64_t line_bits) {
  const double total = TotalRate(contenders);
  double free_total = 0;
  bool has_bursts = false;
  is_crowded_ = false;
  for (size_t i = 0; const Contender* one : contenders) {
    const bool has_too_much = one->rate() > (1 + kTolerance) * shares[i++];
    // Bursts look congested even on an idle link. But more than a cap comes only from a backlog.
    is_crowded_ |= has_too_much && (one->claim.is_bursty && one->is_capped()
                                        ? one->rate() > (1 + kTolerance) * one->cap
                                        : one->is_congested());
    has_bursts |= one->claim.is_bursty;
    if (!one->is_capped()) free_total += one->rate();
  }
  const double gain = free_total - std::exchange(free_total_, free_total);
  gains_ = gain >= 0 ? std::min(gains_ + 1, kSteadyGains) : 0;
  // The first review may count a newcomer on top of what the others had before it came.
  if (fraction_ == 0) {
    fraction_ = kLeastSlack * kSlackFactor;
    return fraction_ * total;
  }
  smooth_total_ += (smooth_total_ == 0 ? 1 : kSmoothing) * (total - smooth_total_);
  if (has_bursts) return FindCutWithBursts(total);

  // The link has no room while those that run free lose, or could gain quickly and add nothing.
  const bool is_level = gains_ == kSteadyGains && gain > kQuickGain * total &&
                        std::abs(total - smooth_total_) < kQuickGain * total;
  if (is_crowded_ || smooth_total_ > capacity_) {
    capacity_ = smooth_total_;
  } else if (gains_ == 0 || is_level) {
    capacity_ = (capacity_ + smooth_total_) / 2;
  }
  const bool is_taken_up = is_crowded_ || total > (1 - fraction_ / 2) * capacity_;
  fraction_ = std::clamp(is_taken_up ? fraction_ * kSlackFactor : fraction_ / kSlackFactor,
                         kLeastSlack, kMostSlack);
  if (is_crowded_) return fraction_ * total;
  const double cut = total - (1 - fraction_) * capacity_;
  if (gains_ == kSteadyGains) return cut;
  return std::min(std::max(cut, kLeastSlack / 2 * total),
                  total - kLeastOfLine * static_cast<double>(line_bits));
}

}  // namespace freeflow::shares
