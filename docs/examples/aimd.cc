// A congestion control plug-in for the simulator. The window grows by a packet in each round trip,
// and halves when a packet is marked or lost.
#include <freeflow/congestion.h>

#include <algorithm>
#include <array>

namespace {

namespace cc = freeflow::congestion;

constexpr std::array kParameters = {cc::Parameter{"decrease", cc::Parameter::Unit::kFraction, 0.5}};

class Aimd final : public cc::Control {
 public:
  Aimd(const cc::Path& path, double decrease) : mtu_(path.mtu), decrease_(decrease) {
    window_bytes = path.line_bits / 8 * cc::SecondsIn(path.round_trip);
  }

  void OnAck(const cc::Ack& ack, cc::Picos now) override {
    round_trip_ = ack.round_trip;
    if (ack.marked) return Shrink(now);
    window_bytes += mtu_ * ack.bytes / window_bytes;
  }
  void OnLoss(cc::Loss /*loss*/, cc::Picos now) override { Shrink(now); }

 private:
  // The timer runs until packets from after the change have been acknowledged.
  void Shrink(cc::Picos now) {
    if (timer != cc::kNoTimer) return;
    timer = now + 2 * round_trip_;
    window_bytes = std::max(window_bytes * (1 - decrease_), mtu_);
  }

  double mtu_;
  double decrease_;
  cc::Picos round_trip_{};
};

std::unique_ptr<cc::Control> Make(const cc::Path& path, std::span<const double> values) {
  return std::make_unique<Aimd>(path, values[0]);
}

constexpr cc::Scheme kScheme{.name = "aimd",
                             .feedback = cc::Feedback::kAcks,
                             .uses_ecn = true,
                             .parameters = kParameters,
                             .make = Make};

}  // namespace

const cc::Scheme* FreeFlowScheme() { return &kScheme; }
