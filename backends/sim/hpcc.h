// HPCC (Li and others, SIGCOMM 2019). Switches record each port's load in the packets, and the
// sender sets a window and a pace that keep the busiest port just below full.
#pragma once

#include <algorithm>
#include <vector>

#include "backends/sim/congestion.h"

namespace freeflow::roce {

class Hpcc final : public CongestionControl {
 public:
  static constexpr uint32_t kRecordBytes = 42;  // room for five hops

  Hpcc(const Settings& settings, const Path& path)
      : settings_(settings.hpcc),
        line_(path.line_bits),
        least_(std::min(static_cast<double>(settings.least_bits), line_)),
        round_trip_(std::max<Picos>(path.round_trip, std::chrono::microseconds(1))) {}

  Picos NextSendAt() const override {
    const bool open = static_cast<double>(sent_ - echoed_) < rate_ / 8 * SecondsIn(round_trip_);
    return last_send_ + (open ? TimeToSend(last_bytes_, rate_) : kProbeTrips * round_trip_);
  }

  void OnSend(Packet& packet, Picos now) override {
    packet.records_hops = true;
    packet.hops.clear();
    last_send_ = now;
    last_bytes_ = packet.wire_bytes += kRecordBytes;
    packet.stamp = sent_ += last_bytes_;
  }

  uint32_t NoticeFor(const Packet& /*packet*/, Picos /*now*/) override {
    return kAckBytes + kRecordBytes;
  }

  void OnNotice(const Packet& notice, Picos /*now*/) override {
    echoed_ = std::max(echoed_, notice.stamp);
    if (MeasureLoad(notice.hops)) Adjust(notice.stamp > round_end_);
    hops_ = notice.hops;
  }

 private:
  // A full window lets one packet through after so long, in case all its notices were lost.
  static constexpr int kProbeTrips = 100;

  // False if the records cannot be compared with the last ones, as after a change of path.
  bool MeasureLoad(const std::vector<HopRecord>& hops) {
    if (hops.empty() || hops.size() != hops_.size()) return false;
    double busiest = 0;
    Picos span{};
    for (size_t i = 0; i < hops.size(); ++i) {
      const HopRecord& last = hops_[i];
      const HopRecord& hop = hops[i];
      const double rate = static_cast<double>(hop.sent_bytes - last.sent_bytes) * 8 /
                          SecondsIn(hop.at - last.at) / static_cast<double>(hop.bits);
      if (hop.at <= last.at || rate > 1.01) return false;
      const double load =
          rate + static_cast<double>(std::min(hop.queued_bytes, last.queued_bytes)) * 8 /
                     SecondsIn(round_trip_) / static_cast<double>(hop.bits);
      if (load <= busiest) continue;
      busiest = load;
      span = std::min(hop.at - last.at, round_trip_);
    }
    load_ += (busiest - load_) * SecondsIn(span) / SecondsIn(round_trip_);
    return true;
  }

  // Each notice works from the rate at the round trip's start, so that reactions do not pile up.
  void Adjust(bool round_is_over) {
    const bool scales = load_ >= settings_.utilization || steps_ >= settings_.additive_steps;
    const double step = static_cast<double>(settings_.additive_bits) * line_ / kReferenceBits;
    rate_ =
        std::clamp(reference_ * (scales ? settings_.utilization / load_ : 1) + step, least_, line_);
    if (!round_is_over) return;
    reference_ = rate_;
    steps_ = scales ? 0 : steps_ + 1;
    round_end_ = sent_;
  }

  const HpccSettings& settings_;
  const double line_;
  const double least_;
  const Picos round_trip_;
  double rate_ = line_;
  double reference_ = line_;
  double load_ = 1;
  uint64_t steps_ = 0;
  uint64_t sent_ = 0;  // bytes
  uint64_t echoed_ = 0;
  uint64_t round_end_ = 0;
  Picos last_send_{};
  uint32_t last_bytes_ = 0;
  std::vector<HopRecord> hops_;
};

}  // namespace freeflow::roce
