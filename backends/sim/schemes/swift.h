// Swift (Kumar and others, SIGCOMM 2020), for the fabric's delay alone. The window grows while the
// round trip is under a target, and shrinks by how far it is over. Under one packet, it is paced.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/sim/include/freeflow/congestion.h"

namespace freeflow::congestion {

class Swift final : public Control {
 public:
  using enum Parameter::Unit;
  static constexpr auto kParameters = std::to_array<Parameter>({
      {"target_delay", kSeconds, 20e-6},
      {"scaling_range", kSeconds, 25e-6},
      {"additive_increase", kCount, 1, 1, 1000},
      {"decrease", kFraction, 0.8, 1e-9},
      {"max_decrease", kFraction, 0.5, 1e-9},
  });

  Swift(const Path& path, std::span<const double> values)
      : values_(values), mtu_(path.mtu), base_(path.round_trip), round_trip_(base_) {
    SetWindow(std::max(path.line_bits / 8 * SecondsIn(base_) / mtu_, 1.0));
  }

  void OnAck(const Ack& ack, Picos now) override {
    round_trip_ = ack.round_trip;
    const double delay = SecondsIn(round_trip_);
    const double target = Target();
    if (delay >= target) {
      Shrink(std::min(values_[kDecrease] * (delay - target) / delay, values_[kMaxDecrease]), now);
    } else if (static_cast<double>(ack.sent - ack.sequence) + 2 * mtu_ >= window_bytes) {
      SetWindow(packets_ + values_[kIncrease] * ack.bytes / mtu_ / std::max(packets_, 1.0));
    }
  }

  void OnLoss(Loss /*loss*/, Picos now) override { Shrink(values_[kMaxDecrease], now); }

 private:
  enum Key : uint8_t { kTargetDelay, kScalingRange, kIncrease, kDecrease, kMaxDecrease };
  static constexpr double kLeastPackets = 0.001;

  // N flows that share a port queue about √N packets, and each has 1/N of the window. So the target
  // rises over its range as the window falls from 100 packets to 0.1.
  double Target() const {
    const auto level = [](double packets) { return 1 / std::sqrt(packets); };
    const double part = (level(packets_) - level(100)) / (level(0.1) - level(100));
    return SecondsIn(base_) + values_[kTargetDelay] +
           values_[kScalingRange] * std::clamp(part, 0.0, 1.0);
  }

  void Shrink(double part, Picos now) {
    if (now < shrunk_at_ + round_trip_) return;
    shrunk_at_ = now;
    SetWindow(packets_ * (1 - part));
  }

  void SetWindow(double packets) {
    packets_ = std::max(packets, kLeastPackets);
    window_bytes = packets_ * mtu_;
    rate_bits = packets_ < 1 ? 8 * window_bytes / SecondsIn(round_trip_) : kUnlimited;
  }

  const std::span<const double> values_;
  const double mtu_;
  const Picos base_;
  Picos round_trip_;
  Picos shrunk_at_{};
  double packets_ = 0;
};

}  // namespace freeflow::congestion
