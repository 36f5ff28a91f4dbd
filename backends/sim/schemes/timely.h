// TIMELY (Mittal and others, SIGCOMM 2015). Once in each round trip, the rate follows the gradient
// of the round-trip time, unless that time is outside two thresholds.
#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "backends/sim/include/freeflow/congestion.h"
#include "backends/sim/schemes/scale.h"

namespace freeflow::congestion {

class Timely final : public Control {
 public:
  using enum Parameter::Unit;
  static constexpr auto kParameters = std::to_array<Parameter>({
      {"gain", kFraction, 0.875, 1e-9},
      {"decrease", kFraction, 0.8, 1e-9},
      {"low_rtt", kSeconds, 50e-6},
      {"high_rtt", kSeconds, 500e-6},
      {"min_rtt", kSeconds, 20e-6, 1e-7},
      {"additive_increase", kBitsPerSecond, 100e6, 1e6},
  });

  Timely(const Path& path, std::span<const double> values) : path_(path), values_(values) {
    rate_bits = path.line_bits;
  }

  void OnAck(const Ack& ack, Picos /*now*/) override {
    if (ack.sequence <= round_end_) return;
    const double rtt = SecondsIn(ack.round_trip);
    const double last_rtt = std::exchange(last_rtt_, rtt);
    if (std::exchange(round_end_, ack.sent) == 0) return;
    difference_ += values_[kGain] * (rtt - last_rtt - difference_);
    const double gradient = difference_ / values_[kMinRtt];
    const bool is_between = rtt >= values_[kLowRtt] && rtt <= values_[kHighRtt];
    falls_ = is_between && gradient <= 0 ? falls_ + 1 : 0;
    if (rtt > values_[kHighRtt]) {
      rate_bits *= 1 - values_[kDecrease] * (1 - values_[kHighRtt] / rtt);
    } else if (is_between && gradient > 0) {
      rate_bits *= 1 - values_[kDecrease] * gradient;
    } else {
      rate_bits += (falls_ >= kHyperSteps ? kHyperSteps : 1) *
                   ScaledTo(path_.line_bits, values_[kAdditiveIncrease]);
    }
    rate_bits = std::clamp(rate_bits, path_.least_bits, path_.line_bits);
  }

 private:
  enum Key : uint8_t { kGain, kDecrease, kLowRtt, kHighRtt, kMinRtt, kAdditiveIncrease };
  static constexpr int kHyperSteps = 5;

  const Path path_;
  const std::span<const double> values_;
  uint64_t round_end_ = 0;
  double last_rtt_ = 0;
  double difference_ = 0;
  int64_t falls_ = 0;  // of the round-trip time, in a row
};

}  // namespace freeflow::congestion
