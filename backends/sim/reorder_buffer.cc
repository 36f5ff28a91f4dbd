#include "backends/sim/reorder_buffer.h"

#include <algorithm>

namespace freeflow::roce {
namespace {

// Further packets are dropped.
constexpr size_t kMaxHeldPackets = 65536;
// A report is repeated after so many round trips, then after twice as many, and so on. After the
// last one, the requester's timeout takes over.
constexpr int kTripsToRepeat = 4;
constexpr int kMaxReports = 10;

}  // namespace

ReorderBuffer::ReorderBuffer(Network& network, Picos round_trip, const uint64_t& expected_psn,
                             Report report)
    : network_(network),
      round_trip_(round_trip),
      expected_psn_(expected_psn),
      report_(std::move(report)) {}

void ReorderBuffer::Hold(const Packet& packet, uint64_t end_psn) {
  if (held_.size() >= kMaxHeldPackets && packet.psn >= end_psn_) return;
  held_.try_emplace(packet.psn, packet, end_psn);
  if (const uint64_t first = std::max(end_psn_, expected_psn_); first < packet.psn) {
    const Picos due = network_.clock.now() + network_.settings.reorder_delay;
    gaps_.emplace(due, Gap{first, packet.psn});
    alarm_.Set(due);
  }
  end_psn_ = std::max(end_psn_, end_psn);
}

std::optional<Packet> ReorderBuffer::TakeExpected() {
  while (!held_.empty() && held_.begin()->first <= expected_psn_) {
    auto first = held_.extract(held_.begin());
    if (first.key() == expected_psn_) return std::move(first.mapped().packet);
  }
  return std::nullopt;
}

// False if the gap has closed.
bool ReorderBuffer::ReportMissing(const Gap& gap) {
  bool is_open = false;
  uint64_t first = std::max(gap.first, expected_psn_);
  for (auto next = held_.lower_bound(first); first < gap.end && next != held_.end(); ++next) {
    if (first < next->first) {
      report_(first, std::min(next->first, gap.end));
      is_open = true;
    }
    first = next->second.end_psn;
  }
  return is_open;
}

void ReorderBuffer::ReportDueGaps() {
  const Picos now = network_.clock.now();
  while (!gaps_.empty() && gaps_.begin()->first <= now) {
    Gap gap = gaps_.extract(gaps_.begin()).mapped();
    if (!ReportMissing(gap) || ++gap.reports == kMaxReports) continue;
    const Picos wait = network_.settings.reorder_delay + kTripsToRepeat * round_trip_;
    gaps_.emplace(now + wait * (1 << (gap.reports - 1)), gap);
  }
  if (!gaps_.empty()) alarm_.Set(gaps_.begin()->first);
}

}  // namespace freeflow::roce
