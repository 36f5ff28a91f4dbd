// DCQCN (Zhu and others, SIGCOMM 2015), in the form that the field's simulators give ConnectX's:
// the rate rises by a timer alone, and cuts in a row leave the target where it was.
//
// The timers for alpha and the increase cost no events. Their ticks are made up for when a packet
// or a CNP comes.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "backends/sim/include/freeflow/congestion.h"
#include "backends/sim/schemes/scale.h"

namespace freeflow::congestion {

class Dcqcn final : public Control {
 public:
  using enum Parameter::Unit;
  static constexpr auto kParameters = std::to_array<Parameter>({
      {"gain", kFraction, 1.0 / 256, 1e-9},
      {"cnp_interval", kSeconds, 0},
      {"alpha_interval", kSeconds, 1e-6, 1e-7},
      {"decrease_interval", kSeconds, 4e-6},
      {"increase_interval", kSeconds, 300e-6, 1e-7},
      {"recovery_steps", kCount, 1, 0, 1000},
      {"additive_increase", kBitsPerSecond, 20e6, 1e6},
      {"hyper_increase", kBitsPerSecond, 200e6, 1e6},
      {"deferred_cut", kSwitch, 0},
  });

  Dcqcn(const Path& path, std::span<const double> values)
      : values_(values), line_(path.line_bits), least_(path.least_bits) {
    rate_bits = line_;
  }

  void OnSend(uint32_t /*bytes*/, Picos now) override { Increase(now); }

  bool ShouldSendCnp(Picos now) override {
    if (now < next_cnp_) return false;
    next_cnp_ = now + Span(kCnpInterval);
    return true;
  }

  void OnCnp(Picos now) override {
    if (alpha_at_ == kNoTimer) alpha_at_ = next_cut_ = now;
    UpdateAlpha(now);
    had_cnp_ = true;
    const Picos interval = Span(kDecreaseInterval);
    if (values_[kDeferredCut] == 0 || interval == Picos{}) {
      if (now >= next_cut_) Cut(now);
    } else if (timer == kNoTimer) {
      timer = now + interval - (now - next_cut_ + interval) % interval;
    }
  }

  void OnTimer(Picos now) override {
    UpdateAlpha(now);
    Cut(now);
  }

 private:
  enum Key : uint8_t {
    kGain,
    kCnpInterval,
    kAlphaInterval,
    kDecreaseInterval,
    kIncreaseInterval,
    kRecoverySteps,
    kAdditiveIncrease,
    kHyperIncrease,
    kDeferredCut,
  };

  Picos Span(Key key) const { return PicosIn(values_[key]); }

  void Cut(Picos now) {
    Increase(now);
    if (std::exchange(steps_, 0) != 0) target_ = rate_bits;
    rate_bits = std::max(rate_bits * (1 - alpha_ / 2), least_);
    next_cut_ = now + Span(kDecreaseInterval);
    next_increase_ = now + Span(kIncreaseInterval);
  }

  // Of the intervals from `alpha_at_` on, only the first may have had a CNP.
  void UpdateAlpha(Picos now) {
    const int64_t ticks = (now - alpha_at_) / Span(kAlphaInterval);
    if (ticks == 0) return;
    const double kept = 1 - values_[kGain];
    alpha_ = (kept * alpha_ + (std::exchange(had_cnp_, false) ? values_[kGain] : 0)) *
             std::pow(kept, static_cast<double>(ticks - 1));
    alpha_at_ += ticks * Span(kAlphaInterval);
  }

  void Increase(Picos now) {
    for (; next_increase_ <= now && rate_bits < line_; ++steps_) {
      const double step = steps_ < values_[kRecoverySteps]    ? 0
                          : steps_ == values_[kRecoverySteps] ? values_[kAdditiveIncrease]
                                                              : values_[kHyperIncrease];
      target_ = std::min(target_ + ScaledTo(line_, step), line_);
      rate_bits = std::ceil((rate_bits + target_) / 2);
      next_increase_ += Span(kIncreaseInterval);
    }
  }

  Picos next_increase_ = kNoTimer;
  const std::span<const double> values_;
  const double line_;
  const double least_;
  double target_ = line_;
  double alpha_ = 1;
  uint32_t steps_ = 0;  // since the last cut
  bool had_cnp_ = false;
  Picos alpha_at_ = kNoTimer;
  Picos next_cut_{};
  Picos next_cnp_{};
};

}  // namespace freeflow::congestion
