#include "sim/scenario/topology_reader.h"

#include <fmt/format.h>

#include "sim/field/topology_file.h"
#include "sim/scenario/topologies.h"

namespace freeflow::sim {
namespace {

void ReadTopologyFrom(Source& source, const Source::Value& name, Scenario& scenario) {
  const std::optional<Source::File> file = source.ReadNamedFile(name);
  if (!file) return;
  Result<roce::Topology> read = ReadTopologyFile({file->path, file->text}, scenario.warnings);
  if (!read) return source.Adopt(read.error());
  scenario.topology = std::move(*read);
}

struct Shape {
  enum class Kind : uint8_t { kStar, kLeafSpine, kFatTree };

  Kind kind;
  uint32_t hosts = 2;
  uint32_t leaves = 2;
  uint32_t spines = 2;
  uint32_t k = 4;
  std::optional<uint32_t> hosts_per_leaf;
  Cabling cabling;

  uint32_t PerLeaf() const {
    return hosts_per_leaf.value_or(kind == Kind::kFatTree ? k / 2 : spines);
  }

  roce::Topology Build() const {
    if (kind == Kind::kStar) return Star(hosts, cabling);
    return kind == Kind::kLeafSpine ? LeafSpine(leaves, spines, PerLeaf(), cabling)
                                    : FatTree(k, PerLeaf(), cabling);
  }
};

Source::Fields FieldsOf(Source& source, Shape& shape) {
  Source::Fields fields = {{"kind", [](const Source::Value&) {}},
                           {"rate", source.Rate(shape.cabling.host_bits)},
                           {"delay", source.Span(shape.cabling.delay, {}, kLongestLinkDelay)}};
  if (shape.kind == Shape::Kind::kStar) {
    fields.emplace_back("hosts", source.Count(shape.hosts, 1, kMaxHosts));
    return fields;
  }
  fields.insert(fields.end(), {{"fabric_rate", source.Rate(shape.cabling.fabric_bits)},
                               {"hosts_per_leaf", source.Count(shape.hosts_per_leaf, 1, 1024)}});
  if (shape.kind == Shape::Kind::kFatTree) {
    fields.emplace_back("k", source.Count(shape.k, 2, 32));
  } else {
    fields.insert(fields.end(), {{"leaves", source.Count(shape.leaves, 1, 448)},
                                 {"spines", source.Count(shape.spines, 1, 128)}});
  }
  return fields;
}

void ReadRails(Source& source, const Source::Value& value, Scenario& scenario) {
  Rails rails;
  Cabling cabling;
  std::optional<uint32_t> spines;
  source.ReadMap(value, "this topology",
                 {{"kind", [](const Source::Value&) {}},
                  {"servers", source.Count(rails.servers, 1, kMaxHosts)},
                  {"rails", source.Count(rails.rails, 1, 64)},
                  {"servers_per_leaf", source.Count(rails.servers_per_leaf, 1, 1024)},
                  {"ports", source.Count(rails.ports, 1, 4)},
                  {"spines", source.Count(spines, 0, 1024)},
                  {"rate", source.Rate(cabling.host_bits)},
                  {"fabric_rate", source.Rate(cabling.fabric_bits)},
                  {"delay", source.Span(cabling.delay, {}, kLongestLinkDelay)},
                  {"inner_rate", source.Rate(rails.inner_bits)},
                  {"inner_delay", source.Span(rails.inner_delay, {}, kLongestLinkDelay)}},
                 "servers");
  rails.spines = spines.value_or(std::min(rails.servers, rails.servers_per_leaf));
  const uint64_t hosts = uint64_t{rails.servers} * rails.rails;
  const uint64_t switches = uint64_t{rails.leaves()} + rails.spines + rails.servers;
  const uint64_t links = hosts * (rails.ports + 1) + uint64_t{rails.leaves()} * rails.spines;
  if (hosts > kMaxHosts || switches > kMaxSwitches || links > kMaxLinks)
    return source.Complain(
        value,
        fmt::format("this has {} hosts, {} switches and {} links, and may have {}, {} and {}",
                    hosts, switches, links, kMaxHosts, kMaxSwitches, kMaxLinks));
  scenario.topology = RailOptimised(rails, cabling);
}

}  // namespace

void ReadTopology(Source& source, const Source::Value& value, Scenario& scenario) {
  if (value.node.IsScalar()) return ReadTopologyFrom(source, value, scenario);
  const std::optional<Source::Value> named = Source::Peek(value, "kind");
  if (!named)
    return source.Complain(
        value, "a topology is a file's name, or has a `kind`: star, leaf-spine, fat-tree or rail");
  const std::optional<size_t> kind =
      source.ReadChoice(*named, {"star", "leaf-spine", "fat-tree", "rail"});
  if (!kind) return;
  if (*kind > Raw(Shape::Kind::kFatTree)) return ReadRails(source, value, scenario);
  Shape shape{static_cast<Shape::Kind>(*kind)};
  source.ReadMap(value, "this topology", FieldsOf(source, shape),
                 std::array{"hosts", "leaves", "k"}.at(*kind));
  if (shape.k % 2 != 0) return source.Complain(value, "a fat tree's `k` must be even");
  scenario.topology = shape.Build();
  if (const auto hosts = std::ranges::count(scenario.topology.is_switch, false); hosts > kMaxHosts)
    source.Complain(value, fmt::format("this has {} hosts, and may have {}", hosts, kMaxHosts));
}

NamedLinks ReadLinks(Source& source, const Source::Value& value, size_t count,
                     const roce::Topology& topology) {
  NamedLinks named;
  std::vector<Node>& nodes = named.nodes;
  const Source::Handler add =
      source.Number(ffo::ParseCount, 0, UINT32_MAX, [&](uint64_t node) { nodes.push_back(node); });
  count == 1 ? add(value) : source.ReadList(value, count, add);
  for (uint32_t i = 0; i < topology.links.size() && nodes.size() == count; ++i) {
    const roce::Link& link = topology.links[i];
    if (count == 1 ? link.a == nodes[0] || link.b == nodes[0]
                   : std::minmax(link.a, link.b) == std::minmax(nodes[0], nodes[1]))
      named.links.push_back(i);
  }
  if (named.links.empty() && source.outcome())
    source.Complain(
        value, fmt::format("the topology has no link {} {}{}; links.csv of a run lists them",
                           count == 1 ? "at node" : "between the nodes", fmt::join(nodes, " and "),
                           topology.inner_links.empty() ? "" : " outside the servers"));
  nodes.resize(count);
  return named;
}

std::pair<Node, Node> ReadSwitchPort(Source& source, const Source::Value& value,
                                     const roce::Topology& topology) {
  const NamedLinks named = ReadLinks(source, value, 2, topology);
  if (!named.links.empty() && !topology.is_switch[named.nodes[0]])
    source.Complain(
        value, fmt::format("node {} is a host; write a port as [switch, peer]", named.nodes[0]));
  return {named.nodes[0], named.nodes[1]};
}

}  // namespace freeflow::sim
