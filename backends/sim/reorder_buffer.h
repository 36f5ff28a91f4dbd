// For selective repeat: keeps the packets that have come before their turn, and reports the gaps
// among them that stay open. A real NIC places such packets at once and keeps a bitmap; completions
// come at the same times either way.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "backends/sim/fabric/network.h"

namespace freeflow::roce {

class ReorderBuffer {
 public:
  // It gets the missing PSNs from `first` up to `end`.
  using Report = std::function<void(uint64_t first, uint64_t end)>;

  // `expected_psn` is the owner's, and only grows.
  ReorderBuffer(Network& network, Picos round_trip, const uint64_t& expected_psn, Report report);

  // The packet takes the PSNs up to `end_psn`.
  void Hold(const Packet& packet, uint64_t end_psn);
  std::optional<Packet> TakeExpected();

 private:
  struct Held {
    Packet packet;
    uint64_t end_psn;
  };
  struct Gap {
    uint64_t first;
    uint64_t end;
    int reports = 0;
  };

  void ReportDueGaps();
  bool ReportMissing(const Gap& gap);

  Network& network_;
  const Picos round_trip_;
  const uint64_t& expected_psn_;
  const Report report_;
  std::map<uint64_t, Held> held_;
  uint64_t end_psn_ = 0;  // of all that it has held
  std::multimap<Picos, Gap> gaps_;
  Alarm alarm_{network_.clock, [this] { ReportDueGaps(); }};
};

}  // namespace freeflow::roce
