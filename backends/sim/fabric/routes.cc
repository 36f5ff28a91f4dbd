#include "backends/sim/fabric/routes.h"

namespace freeflow::roce {
namespace {

constexpr uint32_t kNoSwitch = UINT32_MAX;
constexpr uint16_t kUnreachable = UINT16_MAX;

}  // namespace

Routes::Routes(const Topology& topology)
    : exits_(topology.is_switch.size()),
      link_up_(topology.links.size(), true),
      tables_(exits_.size()) {
  for (const bool is_switch : topology.is_switch)
    switch_index_.push_back(is_switch ? switches_++ : kNoSwitch);
  for (uint32_t i = 0; i < topology.links.size(); ++i) {
    const Link& link = topology.links[i];
    exits_[link.a].push_back({i, link.b});
    exits_[link.b].push_back({i, link.a});
  }
}

void Routes::SetLinkUp(uint32_t link, bool up) {
  link_up_[link] = up;
  ++version_;
  for (Table& table : tables_) table.hops.clear();
}

Routes::Table& Routes::TableFor(Node to) {
  Table& table = tables_[to];
  if (!table.hops.empty()) return table;
  table.hops.assign(switches_, kUnreachable);
  table.ports.assign(switches_, nullptr);
  std::vector<std::pair<Node, uint16_t>> reached = {{to, 0}};
  for (size_t i = 0; i < reached.size(); ++i) {
    const auto [node, hops] = reached[i];
    for (const Exit& exit : exits_[node]) {
      const uint32_t index = switch_index_[exit.peer];
      if (index == kNoSwitch || !link_up_[exit.link] || table.hops[index] != kUnreachable) continue;
      table.hops[index] = hops + 1;
      reached.emplace_back(exit.peer, hops + 1);
    }
  }
  return table;
}

const Routes::Ports& Routes::FindPorts(Node at, Node to, const Table& table) {
  scratch_.clear();
  uint16_t fewest = kUnreachable - 1;
  for (uint32_t port = 0; port < exits_[at].size(); ++port) {
    const Exit& exit = exits_[at][port];
    const uint32_t index = switch_index_[exit.peer];
    const uint16_t hops = exit.peer == to      ? 0
                          : index == kNoSwitch ? kUnreachable
                                               : table.hops[index];
    if (!link_up_[exit.link] || hops > fewest) continue;
    if (hops < std::exchange(fewest, hops)) scratch_.clear();
    scratch_.push_back(port);
  }
  return scratch_;
}

std::span<const uint32_t> Routes::PortsTowards(Node at, Node to) {
  Table& table = TableFor(to);
  const uint32_t index = switch_index_[at];
  if (index == kNoSwitch) return FindPorts(at, to, table);
  if (table.ports[index] == nullptr)
    table.ports[index] = &*port_sets_.insert(FindPorts(at, to, table)).first;
  return *table.ports[index];
}

std::optional<uint32_t> Routes::NextPort(Node at, Node to, uint32_t entropy) {
  const std::span<const uint32_t> ports = PortsTowards(at, to);
  return ports.empty() ? std::nullopt : std::optional(Hash(ports, at, entropy));
}

std::vector<uint32_t> Routes::Path(Node from, Node to, uint32_t entropy) {
  std::vector<uint32_t> links;
  for (Node at = from; at != to;) {
    const std::optional<uint32_t> port = NextPort(at, to, entropy);
    if (!port) return {};
    links.push_back(exits_[at][*port].link);
    at = exits_[at][*port].peer;
  }
  return links;
}

}  // namespace freeflow::roce
