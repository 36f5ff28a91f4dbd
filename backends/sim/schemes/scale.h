// Thresholds and rate steps are given for a link of 100 Gbit/s, and scale with a link's own rate.
#pragma once

namespace freeflow::congestion {

inline double ScaledTo(double line_bits, double value) { return value * line_bits / 100e9; }

}  // namespace freeflow::congestion
