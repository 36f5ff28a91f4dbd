// The usual shapes of a fabric. Hosts come first, in the order of their switches; then come the
// switches, tier by tier from the hosts up.
#pragma once

#include "backends/sim/fabric/topology.h"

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

// Each server has one host for each rail: a GPU with its NIC. A leaf joins one rail of several
// servers. The switches inside the servers come last.
struct Rails {
  uint32_t servers = 1;
  uint32_t rails = 8;
  uint32_t servers_per_leaf = 32;
  uint32_t ports = 1;  // of each NIC, to as many leaves
  uint32_t spines = 1;
  uint64_t inner_bits = 2'880'000'000'000;
  roce::Picos inner_delay = std::chrono::nanoseconds(25);

  uint32_t leaves() const { return ((servers - 1) / servers_per_leaf + 1) * rails * ports; }
};
roce::Topology RailOptimised(const Rails& shape, const Cabling& cabling);

}  // namespace freeflow::sim
