// The Ethernet frame that a simulated packet stands for, without its checksum: RoCE v2 over IPv4,
// PFC or TCP. Its payload is zeros unless the fabric carries bytes.
#pragma once

#include <vector>

#include "backends/sim/fabric/port.h"

namespace freeflow::roce {

// As it leaves that port.
std::vector<uint8_t> FrameOf(const Packet& packet, const Port& port);

}  // namespace freeflow::roce
