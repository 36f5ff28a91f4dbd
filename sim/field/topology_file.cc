#include "sim/field/topology_file.h"

#include <fmt/format.h>

#include <algorithm>

#include "ffo/policy/units.h"
#include "sim/field/limits.h"

namespace freeflow::sim {
namespace {

// The columns of the first row's counts. That of the nodes comes first.
struct Header {
  size_t switches;
  size_t links;
  std::optional<size_t> inner_switches;
};

constexpr Header kPlainHeader{1, 2};
constexpr Header kDatacenterHeader{1, 3};
constexpr Header kSimAiHeader{3, 4, 2};

Node ReadNode(Rows& rows, size_t column, size_t nodes) {
  const uint64_t node = rows.Whole(column, "node", 0, UINT32_MAX);
  if (node < nodes) return static_cast<Node>(node);
  rows.Complain(
      fmt::format("there is no node {}; the first row declares 0 to {}", node, nodes - 1));
  return 0;
}

uint64_t ReadQuantity(Rows& rows, size_t column, std::string_view what,
                      Result<uint64_t> (*parse)(std::string_view)) {
  const Result<uint64_t> number = parse(rows.words()[column]);
  if (!number) rows.Complain(column, what, number.error().message);
  return number ? *number : 0;
}

// In the file's order.
std::vector<Node> ReadSwitches(Rows& rows, uint64_t count, roce::Topology& topology) {
  std::vector<Node> switches;
  while (switches.size() < count && rows.outcome()) {
    const size_t left = count - switches.size();
    if (!rows.Next() || rows.words().size() > left || !rows.IsNumbers()) {
      rows.Complain(
          fmt::format("expected the numbers of {} {}switches, as the first row "
                      "declares; correct the one or the other",
                      left, left == count ? "" : "more "));
      break;
    }
    for (size_t i = 0; i < rows.words().size(); ++i) {
      const Node node = switches.emplace_back(ReadNode(rows, i, topology.is_switch.size()));
      if (topology.is_switch[node]) rows.Complain(i, "switch", "is given twice; keep one");
      topology.is_switch[node] = true;
    }
  }
  return switches;
}

void ReadLink(Rows& rows, const std::vector<bool>& is_inner, roce::Topology& topology) {
  if (!rows.HasColumns(5, "src dst 100Gbps 0.001ms error_rate")) return;
  // ns-3 takes a plain number for bits a second.
  const std::optional<double> plain = ParseReal(rows.words()[2]);
  roce::Link link{ReadNode(rows, 0, is_inner.size()), ReadNode(rows, 1, is_inner.size()),
                  plain ? static_cast<uint64_t>(std::min(*plain, 1e18))
                        : ReadQuantity(rows, 2, "rate", ffo::ParseRate),
                  Picos(ReadQuantity(rows, 3, "delay", ffo::ParseDuration)),
                  rows.Real(4, "error rate", 1)};
  if (link.a == link.b) rows.Complain("this link joins a node to itself; correct one end");
  if (link.bits < kLeastLinkBits || link.bits > kMostLinkBits)
    rows.Complain(2, "rate",
                  plain ? "counts bits a second, and is not from 1Mbps to 10Tbps"
                        : "is not from 1Mbps to 10Tbps");
  if (link.delay > kLongestLinkDelay) rows.Complain(3, "delay", "is longer than 1s, the limit");
  if (is_inner[link.a]) std::swap(link.a, link.b);
  if (is_inner[link.b] && topology.is_switch[link.a])
    rows.Complain("this link joins an NVSwitch to a switch; join it to GPUs only");
  (is_inner[link.b] ? topology.inner_links : topology.links).push_back(link);
}

// `rows` is at the first row.
Result<roce::Topology> ReadAs(const Header& header, Rows rows, Warnings& warnings) {
  const int first_line = rows.line();
  const uint64_t nodes = rows.Whole(0, "the count of nodes", 1, kMaxHosts + kMaxSwitches);
  const uint64_t most = std::min<uint64_t>(nodes, kMaxSwitches);
  const uint64_t inner =
      header.inner_switches ? rows.Whole(*header.inner_switches, "the count of NVSwitches", 0, most)
                            : 0;
  const uint64_t outer = rows.Whole(header.switches, "the count of switches",
                                    nodes - std::min(nodes, kMaxHosts + inner), most - inner);
  const uint64_t links = rows.Whole(header.links, "the count of links", 0, kMaxLinks);
  roce::Topology topology{std::vector<bool>(nodes)};
  const std::vector<Node> switches = ReadSwitches(rows, inner + outer, topology);
  RETURN_IF_ERROR(rows.outcome());
  std::vector<bool> is_inner(nodes);
  for (const Node node : std::span(switches).first(inner)) is_inner[node] = true;
  rows.ReadDeclared(
      links, first_line, "links", [&] { ReadLink(rows, is_inner, topology); }, warnings);
  RETURN_IF_ERROR(rows.outcome());
  return topology;
}

}  // namespace

Result<roce::Topology> ReadTopologyFile(Rows rows, Warnings& warnings) {
  rows.Next();
  if (rows.words().size() == 4) return ReadAs(kDatacenterHeader, rows, warnings);
  // The fifth of six values is a rate in bit/s, or else SimAI's count of links.
  static_assert(kMaxLinks < kLeastLinkBits);
  if (rows.words().size() == 6)
    return ReadAs(ParseReal(rows.words()[4]) >= kLeastLinkBits ? kDatacenterHeader : kSimAiHeader,
                  rows, warnings);
  if (!rows.HasColumns(3, "nodes switches links")) return rows.outcome().error();
  return ReadAs(kPlainHeader, rows, warnings);
}

}  // namespace freeflow::sim
