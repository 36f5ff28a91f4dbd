// Whether a port's own line explains why traffic goes no faster.
#pragma once

#include "core/nic/nic.h"

namespace freeflow::shares {

// The margin is narrow, since a sender with many QPs leaves little to a rival that it pushes off a
// link of the fabric. A NIC with no line is never full.
inline bool FillsLine(double payload_bits, const nic::Capabilities& nic) {
  constexpr double kFull = 0.985;
  return nic.line_bits != 0 && payload_bits >= kFull * static_cast<double>(nic.line_bits);
}

}  // namespace freeflow::shares
