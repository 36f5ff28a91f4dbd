#include "core/shares/trials.h"

#include <algorithm>

namespace freeflow::shares {
namespace {

// A step must stand out from the total's noise.
constexpr double kStepOfTotal = 0.03;
constexpr int kSteps = 2;
constexpr double kGainOfFree = 1.005;

double MeanTotal(std::span<Contender* const> contenders, bool with_capped) {
  double total = 0;
  for (const Contender* one : contenders)
    total += with_capped || !one->is_capped() ? one->mean_rate : 0;
  return total;
}

}  // namespace

void Trials::BeginRound(std::span<Contender* const> contenders) {
  for (Contender* one : contenders)
    one->verdict = one->is_capped() ? Verdict::kAwaited : Verdict::kNone;
  BeginNext(contenders);
}

void Trials::Raise(Contender& one, double total) {
  total_before_ = total;
  rate_before_ = one.mean_rate;
  one.cap += step_;
  ++steps_;
}

void Trials::BeginNext(std::span<Contender* const> contenders) {
  const auto next = std::ranges::find(contenders, Verdict::kAwaited, &Contender::verdict);
  is_active_ = next != contenders.end();
  if (!is_active_) return;
  const double total = MeanTotal(contenders, /*with_capped=*/true);
  steps_ = 0;
  step_ = std::min(kStepOfTotal * total, (*next)->cap / 2);
  (*next)->verdict = Verdict::kOnTrial;
  Raise(**next, total);
}

void Trials::OnCheck(std::span<Contender* const> contenders) {
  const auto tried = std::ranges::find(contenders, Verdict::kOnTrial, &Contender::verdict);
  if (!is_active_ || tried == contenders.end()) {
    const double free_total = MeanTotal(contenders, /*with_capped=*/false);
    const bool has_gained = free_total > kGainOfFree * best_free_total_;
    if (has_gained || !is_active_) best_free_total_ = free_total;
    checks_without_gain_ = has_gained ? 0 : std::min(checks_without_gain_ + 1, kChecksToSettle);
    if (is_active_ && has_settled()) BeginNext(contenders);
    return;
  }
  Contender& one = **tried;
  const double total = MeanTotal(contenders, /*with_capped=*/true);
  const double gain = one.mean_rate - rate_before_;
  const bool has_room = gain > step_ / 2 && total - total_before_ > gain / 2;
  if (has_room && steps_ < kSteps) return Raise(one, total);
  one.cap -= steps_ * step_;
  one.verdict = has_room ? Verdict::kHasRoom : Verdict::kNone;
  // What the others have lost, they take back before the next trial.
  checks_without_gain_ = has_room ? kChecksToSettle : 0;
  if (!has_room) best_free_total_ = 0;
}

}  // namespace freeflow::shares
