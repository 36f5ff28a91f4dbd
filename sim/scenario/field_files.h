// The files of the field's RDMA simulators: topologies, flows and distributions of size.
// A failure starts with "NAME:LINE: ".
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "sim/scenario/rows.h"
#include "sim/scenario/scenario.h"

namespace freeflow::sim {

using Warnings = std::vector<std::string>;

Result<roce::Topology> ReadTopologyFile(Rows rows, Warnings& warnings);

struct FlowRow {
  Node from;
  Node to;
  uint32_t priority_group;
  uint16_t port;
  uint64_t bytes;
  Picos start;
};

// A failure of `add` is given its row's line.
Result<> ReadFlowFile(Rows rows, const std::function<Result<>(const FlowRow&)>& add,
                      Warnings& warnings);

// Sizes are spread evenly between two points.
class SizeDistribution {
 public:
  static Result<SizeDistribution> Read(Rows rows);
  explicit SizeDistribution(uint64_t only) : points_{{static_cast<double>(only), 1}} {}

  double Mean() const;
  // `fraction` is above 0 and below 1.
  uint64_t At(double fraction) const;

 private:
  struct Point {
    double bytes;
    double fraction;
  };

  SizeDistribution() = default;

  std::vector<Point> points_;
};

}  // namespace freeflow::sim
