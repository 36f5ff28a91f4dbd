// DCQCN (Zhu and others, SIGCOMM 2015), in the form that the field's simulators give ConnectX's:
// the rate rises by a timer alone, and cuts in a row leave the target where it was.
//
// Its timers cost no events. Their ticks are made up for when a packet or a notice comes.
#pragma once

#include <algorithm>
#include <cmath>

#include "backends/sim/congestion.h"

namespace freeflow::roce {

class Dcqcn final : public CongestionControl {
 public:
  Dcqcn(const Settings& settings, const Path& path)
      : settings_(settings.dcqcn),
        line_(path.line_bits),
        least_(std::min(static_cast<double>(settings.least_bits), line_)) {}

  Picos NextSendAt() const override { return next_send_; }

  void OnSend(Packet& packet, Picos now) override {
    packet.markable = true;
    Increase(now);
    if (rate_ < line_) next_send_ = now + TimeToSend(packet.wire_bytes, rate_);
  }

  uint32_t NoticeFor(const Packet& packet, Picos now) override {
    if (!packet.marked || now < next_notice_) return 0;
    next_notice_ = now + settings_.notice_interval;
    return kNoticeBytes;
  }

  void OnNotice(const Packet& /*notice*/, Picos now) override {
    Increase(now);
    UpdateAlpha(now);
    if (now < next_cut_) return;
    if (std::exchange(steps_, 0) != 0) target_ = rate_;
    rate_ = std::max(rate_ * (1 - alpha_ / 2), least_);
    next_cut_ = now + settings_.decrease_interval;
    next_increase_ = now + settings_.increase_interval;
  }

 private:
  // The interval that began at `alpha_at_` has had a notice, and those after it have had none.
  void UpdateAlpha(Picos now) {
    if (alpha_at_ == kNoTime) alpha_at_ = now;
    const int64_t ticks = (now - alpha_at_) / settings_.alpha_interval;
    if (ticks == 0) return;
    const double kept = 1 - settings_.gain;
    alpha_ = (kept * alpha_ + settings_.gain) * std::pow(kept, static_cast<double>(ticks - 1));
    alpha_at_ += ticks * settings_.alpha_interval;
  }

  void Increase(Picos now) {
    for (; next_increase_ <= now && rate_ < line_; ++steps_) {
      const uint64_t step = steps_ < settings_.recovery_steps    ? 0
                            : steps_ == settings_.recovery_steps ? settings_.additive_bits
                                                                 : settings_.hyper_bits;
      target_ = std::min(target_ + static_cast<double>(step) * line_ / kReferenceBits, line_);
      rate_ = std::ceil((rate_ + target_) / 2);
      next_increase_ += settings_.increase_interval;
    }
  }

  const DcqcnSettings& settings_;
  const double line_;
  const double least_;
  double rate_ = line_;
  double target_ = line_;
  double alpha_ = 1;
  uint64_t steps_ = 0;  // since the last cut
  Picos alpha_at_ = kNoTime;
  Picos next_increase_ = kNoTime;
  Picos next_cut_{};
  Picos next_send_{};
  Picos next_notice_{};
};

}  // namespace freeflow::roce
