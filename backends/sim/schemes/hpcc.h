// HPCC (Li and others, SIGCOMM 2019). Switches record each port's load in the packets, and the
// sender sets a window and a pace that keep the busiest port just below full.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "backends/sim/include/freeflow/congestion.h"
#include "backends/sim/schemes/scale.h"

namespace freeflow::congestion {

class Hpcc final : public Control {
 public:
  static constexpr uint32_t kRecordBytes = 42;  // room for five hops

  using enum Parameter::Unit;
  static constexpr auto kParameters = std::to_array<Parameter>({
      {"utilization", kFraction, 0.95, 1e-9},
      {"additive_increase", kBitsPerSecond, 50e6, 1e6},
      {"additive_steps", kCount, 5, 0, 1000},
  });

  Hpcc(const Path& path, std::span<const double> values)
      : utilization_(values[0]),
        step_(ScaledTo(path.line_bits, values[1])),
        additive_steps_(static_cast<uint32_t>(values[2])),
        line_(path.line_bits),
        least_(path.least_bits),
        round_trip_s_(SecondsIn(path.round_trip)) {
    SetRate(line_);
  }

  void OnAck(const Ack& ack, Picos /*now*/) override {
    if (round_end_ == 0) round_end_ = ack.sent;
    if (!MeasureLoad(ack.hops)) return;
    // Each ACK works from the rate at the round trip's start, so that reactions do not pile up.
    const bool scales = load_ >= utilization_ || steps_ >= additive_steps_;
    SetRate(std::clamp(reference_ * (scales ? utilization_ / load_ : 1) + step_, least_, line_));
    if (ack.sequence <= round_end_) return;
    reference_ = rate_bits;
    steps_ = scales ? 0 : steps_ + 1;
    round_end_ = ack.sent;
  }

 private:
  void SetRate(double bits) {
    rate_bits = bits;
    window_bytes = bits / 8 * round_trip_s_;
  }

  // False if no record can be compared with the last packet's, which may have taken other ports.
  bool MeasureLoad(std::span<const Hop> hops) {
    hops_.resize(hops.size(), {.port = UINT32_MAX});
    double busiest = 0;
    double span_s = 0;
    for (size_t i = 0; i < hops.size(); ++i) {
      const Hop& hop = hops[i];
      Hop& last = hops_[i];
      if (hop.port == last.port && hop.at > last.at) {
        const double since_s = SecondsIn(hop.at - last.at);
        const double load = 8 *
                            (static_cast<double>(hop.sent_bytes - last.sent_bytes) * round_trip_s_ +
                             std::min(hop.queued_bytes, last.queued_bytes) * since_s) /
                            (since_s * round_trip_s_ * static_cast<double>(hop.bits));
        if (load > busiest) span_s = since_s;
        busiest = std::max(busiest, load);
      }
      last = hop;
    }
    load_ += (busiest - load_) * std::min(span_s / round_trip_s_, 1.0);
    return busiest != 0;
  }

  const double utilization_;
  const double step_;
  const uint32_t additive_steps_;
  uint32_t steps_ = 0;
  const double line_;
  const double least_;
  const double round_trip_s_;
  double reference_ = line_;
  double load_ = 1;
  uint64_t round_end_ = 0;
  std::vector<Hop> hops_;
};

}  // namespace freeflow::congestion
