// Hosts and switches, and the links between them.
#pragma once

#include <cstdint>
#include <vector>

#include "backends/sim/fabric/clock.h"

namespace freeflow::roce {

using Node = uint32_t;

// Both directions are alike.
struct Link {
  Node a;
  Node b;
  uint64_t bits;  // a second
  Picos delay;
  double loss = 0;  // the chance of each packet
};

struct Topology {
  std::vector<bool> is_switch;  // by node
  std::vector<Link> links;
  // From a host (`a`) to a switch inside its server, such as an NVSwitch. They carry no RoCE.
  std::vector<Link> inner_links;
};

// The IPv4 address that the field's simulators give a node, and its inverse.
inline uint32_t AddressOf(Node node) { return 0x0b000001 + (node << 8); }
inline Node NodeAt(uint32_t address) { return (address - AddressOf(0)) >> 8; }

}  // namespace freeflow::roce
