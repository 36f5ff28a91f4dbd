// The usual shapes of a fabric. Hosts come first, in the order of their switches; then come the
// switches, tier by tier from the hosts up.
#pragma once

#include "backends/sim/topology.h"

namespace freeflow::sim {

struct Cabling {
  uint64_t host_bits = 100'000'000'000;
  uint64_t fabric_bits = 0;  // between switches; 0 for the same
  roce::Picos delay = std::chrono::microseconds(1);
};

roce::Topology Star(uint32_t hosts, const Cabling& cabling);
roce::Topology LeafSpine(uint32_t leaves, uint32_t spines, uint32_t hosts_per_leaf,
                         const Cabling& cabling);
// `k` is even: k pods of k/2 leaves and k/2 middle switches, under (k/2)² at the core.
roce::Topology FatTree(uint32_t k, uint32_t hosts_per_leaf, const Cabling& cabling);

}  // namespace freeflow::sim
