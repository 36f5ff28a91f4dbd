#include "backends/sim/throttle.h"

#include <algorithm>

namespace freeflow::roce {
namespace {

using congestion::Feedback;

// A full window lets one packet through after so long, in case all its ACKs were lost.
constexpr int kProbeTrips = 100;
constexpr Picos kShortestTimer = std::chrono::nanoseconds(1);

// A packet with no payload takes room in a window too.
uint32_t CountedBytesOf(const Packet& packet) { return std::max(packet.length, 1U); }

}  // namespace

Throttle::Throttle(Network& network, const congestion::Path& path, std::function<void()> on_timer)
    : clock_(network.clock),
      scheme_(*network.settings.scheme),
      path_(path),
      control_(scheme_.make(path, network.settings.scheme_values)),
      on_timer_(std::move(on_timer)) {
  Follow();
}

void Throttle::Follow() {
  const bool is_full = scheme_.feedback == Feedback::kAcks && sent_ != echoed_ &&
                       static_cast<double>(sent_ - echoed_) >= control_->window_bytes;
  next_send_at_ = paced_until_ + (is_full ? kProbeTrips * path_.round_trip : Picos{});

  if (control_->timer == congestion::kNoTimer) return;
  if (!timer_) {
    timer_ = std::make_unique<Alarm>(clock_, [this] {
      if (control_->timer <= clock_.now()) {
        control_->timer = congestion::kNoTimer;
        control_->OnTimer(clock_.now());
      }
      Follow();
      on_timer_();
    });
  }
  timer_->Set(std::max(control_->timer, clock_.now() + kShortestTimer));
}

void Throttle::OnSend(Packet& packet) {
  packet.markable = scheme_.uses_ecn;
  packet.records_hops = scheme_.records_hops;
  if (packet.records_hops) packet.hops.clear();
  packet.wire_bytes += scheme_.header_bytes;
  packet.sent_at = clock_.now();
  packet.sequence = sent_ += CountedBytesOf(packet);
  control_->OnSend(CountedBytesOf(packet), clock_.now());
  // In this order, a rate that is not a number gives the least.
  const double rate = std::max(path_.least_bits, control_->rate_bits);
  paced_until_ =
      clock_.now() + (rate < path_.line_bits ? TimeToSend(packet.wire_bytes, rate) : Picos{});
  Follow();
}

void Throttle::OnEcho(const Packet& echo) {
  if (scheme_.feedback != Feedback::kAcks) return echo.echoes_mark ? OnCnp() : void();
  // The QP's number may have had an earlier owner.
  if (echo.sequence > sent_) return;
  echoed_ = std::max(echoed_, echo.sequence);
  control_->OnAck(
      {clock_.now() - echo.sent_at, echo.sequence, sent_, CountedBytesOf(echo), echo.echoes_mark,
       std::span(echo.hops).first(scheme_.records_hops * echo.hops.size())},
      clock_.now());
  Follow();
}

void Throttle::OnCnp() {
  control_->OnCnp(clock_.now());
  Follow();
}

void Throttle::OnLoss(congestion::Loss loss) {
  if (loss == congestion::Loss::kTimeout) echoed_ = sent_;
  control_->OnLoss(loss, clock_.now());
  Follow();
}

bool Throttle::ReportsMark() {
  return scheme_.feedback == Feedback::kAcks ||
         (scheme_.feedback == Feedback::kCnps && control_->ShouldSendCnp(clock_.now()));
}

}  // namespace freeflow::roce
