// DCTCP (Alizadeh and others, SIGCOMM 2010) on a QP. The window starts at the path's
// bandwidth-delay product, and shrinks in proportion to the part of the bytes that switches mark.
#pragma once

#include <algorithm>
#include <array>

#include "backends/sim/include/freeflow/congestion.h"

namespace freeflow::congestion {

class Dctcp final : public Control {
 public:
  static constexpr auto kParameters =
      std::to_array<Parameter>({{"gain", Parameter::Unit::kFraction, 1.0 / 16, 1e-9}});

  Dctcp(const Path& path, std::span<const double> values) : gain_(values[0]), mtu_(path.mtu) {
    window_bytes = std::max(path.line_bits / 8 * SecondsIn(path.round_trip), mtu_);
  }

  void OnAck(const Ack& ack, Picos /*now*/) override {
    sequence_ = ack.sequence;
    sent_ = ack.sent;
    acked_bytes_ += ack.bytes;
    marked_bytes_ += ack.marked ? ack.bytes : 0;
    if (ack.sequence > round_end_) {
      alpha_ += gain_ * (marked_bytes_ / acked_bytes_ - alpha_);
      acked_bytes_ = marked_bytes_ = 0;
      round_end_ = ack.sent;
    }
    // A window that is not filled tells nothing about the path.
    const bool is_filled = static_cast<double>(ack.sent - ack.sequence) + 2 * mtu_ >= window_bytes;
    if (ack.marked) {
      Shrink(1 - alpha_ / 2);
    } else if (is_filled) {
      window_bytes += mtu_ * ack.bytes / window_bytes;
    }
  }

  void OnLoss(Loss loss, Picos /*now*/) override {
    if (loss == Loss::kTimeout) window_bytes = mtu_;
    Shrink(0.5);
  }

 private:
  // At most once for each window.
  void Shrink(double factor) {
    if (sequence_ <= shrunk_at_) return;
    shrunk_at_ = sent_;
    window_bytes = std::max(window_bytes * factor, mtu_);
  }

  const double gain_;
  const double mtu_;
  double alpha_ = 1;
  double acked_bytes_ = 0;  // in this round trip
  double marked_bytes_ = 0;
  uint64_t round_end_ = 0;
  uint64_t shrunk_at_ = 0;
  uint64_t sequence_ = 0;  // as of the last ACK
  uint64_t sent_ = 0;
};

}  // namespace freeflow::congestion
