// Shortest paths, among which a hash chooses at each node (ECMP). Only switches forward.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "backends/sim/fabric/random.h"
#include "backends/sim/fabric/topology.h"

namespace freeflow::roce {

class Routes {
 public:
  // A node's ports are numbered in the order of its links.
  struct Exit {
    uint32_t link;
    Node peer;
  };

  explicit Routes(const Topology& topology);

  const std::vector<Exit>& ExitsOf(Node node) const { return exits_[node]; }
  void SetLinkUp(uint32_t link, bool up);

  // It changes with the routes, and is never 0.
  uint64_t version() const { return version_; }

  // Those on a shortest path to that host. They are valid until the next call.
  std::span<const uint32_t> PortsTowards(Node at, Node to);
  static uint32_t Hash(std::span<const uint32_t> ports, Node at, uint32_t entropy) {
    return ports[uint64_t{Mix(entropy, at)} * ports.size() >> 32];
  }
  // By that hash. None if no path leads from `at` to that host.
  std::optional<uint32_t> NextPort(Node at, Node to, uint32_t entropy);
  // The links in order. Empty if there is no path, or no need for one.
  std::vector<uint32_t> Path(Node from, Node to, uint32_t entropy);

 private:
  using Ports = std::vector<uint32_t>;

  // Of one destination, by switch. It is made on first use.
  struct Table {
    std::vector<uint16_t> hops;
    std::vector<const Ports*> ports;  // each on first use too
  };

  Table& TableFor(Node to);
  const Ports& FindPorts(Node at, Node to, const Table& table);

  std::vector<std::vector<Exit>> exits_;
  std::vector<uint32_t> switch_index_;
  uint32_t switches_ = 0;
  uint64_t version_ = 1;
  std::vector<bool> link_up_;
  std::vector<Table> tables_;
  std::set<Ports> port_sets_;  // few differ, so tables share them
  Ports scratch_;
};

}  // namespace freeflow::roce
