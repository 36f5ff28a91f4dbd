// How often routers speak of shares.
#pragma once

#include "core/nic/nic.h"

namespace freeflow::shares {

// Between two claims of an aggregate that competes. A software NIC's progress depends on when its
// thread gets a core, so its rates take longer to measure.
inline Duration IntervalOn(const nic::Capabilities& nic) {
  return nic.line_bits == 0 ? Duration(std::chrono::milliseconds(20))
                            : std::chrono::microseconds(400);
}

// Between those of an aggregate that has its bottleneck to itself.
inline constexpr Duration kQuietInterval = std::chrono::milliseconds(100);
// With many aggregates the interval is longer, so that a node sends 20,000 such messages a second
// at most.
inline constexpr Duration kIntervalPerAggregate = std::chrono::microseconds(50);
// Claims and allowances lapse after this many intervals without a new one.
inline constexpr int kIntervalsToLapse = 10;

}  // namespace freeflow::shares
