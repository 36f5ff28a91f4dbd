#include "sim/scenario/topologies.h"

namespace freeflow::sim {
namespace {

// The leaves are the first switches.
roce::Topology WithHosts(uint32_t leaves, uint32_t hosts_per_leaf, uint32_t other_switches,
                         const Cabling& cabling) {
  const uint32_t hosts = leaves * hosts_per_leaf;
  roce::Topology topology{std::vector<bool>(hosts, false)};
  topology.is_switch.resize(hosts + leaves + other_switches, true);
  for (roce::Node host = 0; host < hosts; ++host)
    topology.links.push_back(
        {host, hosts + host / hosts_per_leaf, cabling.host_bits, cabling.delay});
  return topology;
}

// To `count` switches in a row.
void Join(roce::Topology& topology, roce::Node lower, roce::Node first_upper, uint32_t count,
          const Cabling& cabling) {
  const uint64_t bits = cabling.fabric_bits != 0 ? cabling.fabric_bits : cabling.host_bits;
  for (uint32_t i = 0; i < count; ++i)
    topology.links.push_back({lower, first_upper + i, bits, cabling.delay});
}

}  // namespace

roce::Topology Star(uint32_t hosts, const Cabling& cabling) {
  return WithHosts(1, hosts, 0, cabling);
}

roce::Topology LeafSpine(uint32_t leaves, uint32_t spines, uint32_t hosts_per_leaf,
                         const Cabling& cabling) {
  roce::Topology topology = WithHosts(leaves, hosts_per_leaf, spines, cabling);
  const roce::Node first_leaf = leaves * hosts_per_leaf;
  for (uint32_t i = 0; i < leaves; ++i)
    Join(topology, first_leaf + i, first_leaf + leaves, spines, cabling);
  return topology;
}

roce::Topology FatTree(uint32_t k, uint32_t hosts_per_leaf, const Cabling& cabling) {
  const uint32_t half = k / 2;
  const uint32_t leaves = k * half;
  roce::Topology topology = WithHosts(leaves, hosts_per_leaf, leaves + half * half, cabling);
  const roce::Node first_leaf = leaves * hosts_per_leaf;
  const roce::Node first_middle = first_leaf + leaves;
  for (uint32_t i = 0; i < leaves; ++i)
    Join(topology, first_leaf + i, first_middle + i / half * half, half, cabling);
  for (uint32_t i = 0; i < leaves; ++i)
    Join(topology, first_middle + i, first_middle + leaves + i % half * half, half, cabling);
  return topology;
}

roce::Topology RailOptimised(const Rails& shape, const Cabling& cabling) {
  const roce::Node first_leaf = shape.servers * shape.rails;
  const roce::Node first_spine = first_leaf + shape.leaves();
  const roce::Node first_inner = first_spine + shape.spines;
  roce::Topology topology{std::vector<bool>(first_leaf, false)};
  topology.is_switch.resize(first_inner + shape.servers, true);
  for (roce::Node host = 0; host < first_leaf; ++host) {
    const uint32_t server = host / shape.rails;
    const uint32_t rail = server / shape.servers_per_leaf * shape.rails + host % shape.rails;
    for (uint32_t port = 0; port < shape.ports; ++port)
      topology.links.push_back(
          {host, first_leaf + rail * shape.ports + port, cabling.host_bits, cabling.delay});
    topology.inner_links.push_back(
        {host, first_inner + server, shape.inner_bits, shape.inner_delay});
  }
  for (roce::Node leaf = first_leaf; leaf < first_spine; ++leaf)
    Join(topology, leaf, first_spine, shape.spines, cabling);
  return topology;
}

}  // namespace freeflow::sim
