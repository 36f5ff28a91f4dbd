#include "sim/scenario/field_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ffo/policy/units.h"

namespace freeflow::sim {
namespace {

constexpr uint32_t kPriorityGroups = 8;

bool StartsWithNumber(const Rows& rows) { return ParseReal(rows.words()[0]).has_value(); }

// Calls `read` for each of the rows that the line before has declared. Notes may follow them.
void ReadDeclared(Rows& rows, uint64_t count, int count_line, std::string_view what,
                  const std::function<void()>& read, Warnings& warnings) {
  size_t columns = 0;
  for (uint64_t i = 0; i < count && rows.outcome(); ++i) {
    const bool more = rows.Next();
    if (!more || !StartsWithNumber(rows)) {
      const std::string after =
          more ? fmt::format("line {}, which is no such row", rows.line()) : std::string("the end");
      return rows.Complain(fmt::format("this declares {} {}, but {} come before {}; correct the "
                                       "count or the rows",
                                       count, what, i, after),
                           count_line);
    }
    columns = rows.words().size();
    read();
  }
  if (rows.Next() && rows.words().size() == columns && StartsWithNumber(rows))
    warnings.push_back(
        fmt::format("{}this row and any after it are left out, since line {} "
                    "declares {} {}",
                    rows.Place(), count_line, count, what));
}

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

void ReadSwitches(Rows& rows, uint64_t count, roce::Topology& topology) {
  for (uint64_t left = count; left != 0 && rows.outcome();) {
    if (!rows.Next() || rows.words().size() > left ||
        !std::ranges::all_of(rows.words(), [](auto word) { return ParseReal(word).has_value(); }))
      return rows.Complain(
          fmt::format("expected the numbers of {} {}switches, as the first row "
                      "declares; correct the one or the other",
                      left, left == count ? "" : "more "));
    for (size_t i = 0; i < rows.words().size(); ++i, --left) {
      const Node node = ReadNode(rows, i, topology.is_switch.size());
      if (topology.is_switch[node]) rows.Complain(i, "switch", "is given twice; keep one");
      topology.is_switch[node] = true;
    }
  }
}

void ReadLink(Rows& rows, roce::Topology& topology) {
  if (!rows.HasColumns(5, "src dst 100Gbps 0.001ms error_rate")) return;
  const roce::Link link{
      ReadNode(rows, 0, topology.is_switch.size()), ReadNode(rows, 1, topology.is_switch.size()),
      ReadQuantity(rows, 2, "rate", ffo::ParseRate),
      Picos(ReadQuantity(rows, 3, "delay", ffo::ParseDuration)), rows.Real(4, "error rate", 1)};
  if (link.a == link.b) rows.Complain("this link joins a node to itself; correct one end");
  if (link.bits < kLeastLinkBits || link.bits > kMostLinkBits)
    rows.Complain(2, "rate", "is not from 1Mbps to 10Tbps");
  if (link.delay > kLongestLinkDelay) rows.Complain(3, "delay", "is longer than 1s, the limit");
  topology.links.push_back(link);
}

}  // namespace

Result<roce::Topology> ReadTopologyFile(Rows rows, Warnings& warnings) {
  rows.Next();
  if (!rows.HasColumns(3, "nodes switches links")) return rows.outcome().error();
  const int first_line = rows.line();
  const uint64_t nodes = rows.Whole(0, "the count of nodes", 1, kMaxHosts + kMaxSwitches);
  const uint64_t switches =
      rows.Whole(1, "the count of switches", nodes - std::min<uint64_t>(nodes, kMaxHosts),
                 std::min<uint64_t>(nodes, kMaxSwitches));
  const uint64_t links = rows.Whole(2, "the count of links", 0, kMaxLinks);
  roce::Topology topology{std::vector<bool>(nodes)};
  ReadSwitches(rows, switches, topology);
  ReadDeclared(rows, links, first_line, "links", [&] { ReadLink(rows, topology); }, warnings);
  RETURN_IF_ERROR(rows.outcome());
  return topology;
}

Result<> ReadFlowFile(Rows rows, const std::function<Result<>(const FlowRow&)>& add,
                      Warnings& warnings) {
  rows.Next();
  if (!rows.HasColumns(1, "count_of_flows")) return rows.outcome();
  const uint64_t count = rows.Whole(0, "the count of flows", 0, kMaxFlows);
  if (count == 0) rows.Complain("this declares no flow, so there is nothing to simulate");
  std::optional<bool> has_port;  // the first row decides
  const auto read = [&] {
    if (!has_port) has_port = rows.words().size() != 5;
    const size_t size = *has_port ? 4 : 3;
    if (!rows.HasColumns(size + 2, *has_port ? "src dst priority_group dport bytes start_s"
                                             : "src dst priority_group bytes start_s"))
      return;
    const FlowRow row{
        static_cast<Node>(rows.Whole(0, "src", 0, UINT32_MAX)),
        static_cast<Node>(rows.Whole(1, "dst", 0, UINT32_MAX)),
        static_cast<uint32_t>(rows.Whole(2, "priority_group", 0, kPriorityGroups - 1)),
        *has_port ? static_cast<uint16_t>(rows.Whole(3, "dport", 0, UINT16_MAX)) : kDefaultPort,
        rows.Whole(size, "bytes", 0, kMaxFlowBytes),
        Time(std::llround(1e9 * rows.Real(size + 1, "start_s", roce::SecondsIn(kLongestTime))))};
    if (!rows.outcome()) return;
    if (const Result<> added = add(row); !added) rows.Complain(added.error().message);
  };
  ReadDeclared(rows, count, rows.line(), "flows", read, warnings);
  return rows.outcome();
}

Result<SizeDistribution> SizeDistribution::Read(Rows rows) {
  SizeDistribution sizes;
  Point last{0, 0};
  while (last.fraction < 1 && rows.Next() && rows.HasColumns(2, "bytes cumulative_percent")) {
    const Point point{rows.Real(0, "bytes", kMaxFlowBytes), rows.Real(1, "percent", 100) / 100};
    if (point.bytes < last.bytes || point.fraction < last.fraction)
      rows.Complain("this row is below the one before; put them in rising order");
    sizes.points_.push_back(last = point);
  }
  if (last.fraction < 1)
    rows.Complain(fmt::format("the distribution ends at {:g} percent; it must reach 100",
                              100 * last.fraction));
  RETURN_IF_ERROR(rows.outcome());
  return sizes;
}

double SizeDistribution::Mean() const {
  double mean = 0;
  Point last{points_.front().bytes, 0};
  for (const Point& point : points_) {
    mean += (point.bytes + last.bytes) / 2 * (point.fraction - last.fraction);
    last = point;
  }
  return std::max(mean, 1.0);
}

uint64_t SizeDistribution::At(double fraction) const {
  const auto above = std::ranges::lower_bound(points_, fraction, {}, &Point::fraction);
  const Point below = above == points_.begin() ? Point{above->bytes, 0} : above[-1];
  const double part = (fraction - below.fraction) / (above->fraction - below.fraction);
  return std::max<uint64_t>(std::llround(std::lerp(below.bytes, above->bytes, part)), 1);
}

}  // namespace freeflow::sim
