#include "sim/field/flow_file.h"

#include <fmt/format.h>

#include <cmath>

#include "backends/sim/fabric/settings.h"

namespace freeflow::sim {
namespace {

constexpr std::string_view kHpccColumns = "src dst priority_group dport bytes start_s";
constexpr std::string_view kConWeaveColumns = "src dst priority_group bytes start_s";
constexpr std::string_view kNs3RdmaColumns = "src dst priority_group packets start_s stop_s";

// HPCC's reader takes no decimal point in `bytes`, and no flow of ns3-rdma's stops before it
// starts. None if the rows fit both. A file with a faulty row gets the format of its first telling
// one.
std::optional<FlowFormat> FindFormat(Rows rows, uint64_t count) {
  for (uint64_t i = 0; i < count && rows.Next(); ++i) {
    if (rows.words().size() != 6 || !rows.IsNumbers()) return FlowFormat::kHpcc;
    const auto at = [&](size_t column) { return *ParseReal(rows.words()[column]); };
    if (at(4) >= at(5) || at(5) > roce::SecondsIn(kLongestTime)) return FlowFormat::kHpcc;
    if (at(3) > UINT16_MAX || rows.words()[4].find_first_of(".-") != std::string_view::npos)
      return FlowFormat::kNs3Rdma;
  }
  return std::nullopt;
}

Picos ReadSeconds(Rows& rows, size_t column, std::string_view what) {
  return Time(std::llround(1e9 * rows.Real(column, what, roce::SecondsIn(kLongestTime))));
}

FlowRow ReadFlow(Rows& rows, std::string_view columns, uint32_t mtu) {
  FlowRow row{static_cast<Node>(rows.Whole(0, "src", 0, UINT32_MAX)),
              static_cast<Node>(rows.Whole(1, "dst", 0, UINT32_MAX)),
              static_cast<uint32_t>(rows.Whole(2, "priority_group", 0, roce::kDataLanes - 1))};
  if (columns == kNs3RdmaColumns) {
    row.bytes = mtu * rows.Whole(3, "packets", 0, kMaxFlowBytes / mtu);
    row.start = ReadSeconds(rows, 4, "start_s");
    row.stop = ReadSeconds(rows, 5, "stop_s");
    if (row.stop <= row.start)
      rows.Complain(
          fmt::format("in ns3-rdma's `{}`, a flow stops after it starts; correct a time", columns));
    return row;
  }
  const size_t size = columns == kHpccColumns ? 4 : 3;
  if (size == 4) row.port = rows.Whole(3, "dport", 0, UINT16_MAX);
  row.bytes = rows.Whole(size, "bytes", 0, kMaxFlowBytes);
  row.start = ReadSeconds(rows, size + 1, "start_s");
  return row;
}

}  // namespace

Result<> ReadFlowFile(Rows rows, std::optional<FlowFormat> format, uint32_t mtu,
                      const std::function<Result<>(const FlowRow&)>& add, Warnings& warnings) {
  rows.Next();
  if (!rows.HasColumns(1, "count_of_flows")) return rows.outcome();
  const uint64_t count = rows.Whole(0, "the count of flows", 0, kMaxFlows);
  if (count == 0) rows.Complain("this declares no flow, so there is nothing to simulate");
  if (!format) format = FindFormat(rows, count);
  std::string_view columns;  // the first row decides
  const auto read = [&] {
    if (!format)
      return rows.Complain(fmt::format(
          "these rows could be HPCC's `{}` or ns3-rdma's `{}`; give the workload `format: hpcc` or "
          "`format: ns3-rdma`, as with --set workloads.flows.format=hpcc",
          kHpccColumns, kNs3RdmaColumns));
    if (columns.empty())
      columns = format == FlowFormat::kNs3Rdma ? kNs3RdmaColumns
                : rows.words().size() == 5     ? kConWeaveColumns
                                               : kHpccColumns;
    if (!rows.HasColumns(columns == kConWeaveColumns ? 5 : 6, columns)) return;
    const FlowRow row = ReadFlow(rows, columns, mtu);
    if (!rows.outcome()) return;
    if (const Result<> added = add(row); !added) rows.Complain(added.error().message);
  };
  rows.ReadDeclared(count, rows.line(), "flows", read, warnings);
  return rows.outcome();
}

}  // namespace freeflow::sim
