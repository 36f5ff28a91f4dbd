// A distribution of flow sizes, from a file of HPCC, ConWeave or ns3-datacenter.
#pragma once

#include <vector>

#include "sim/field/rows.h"

namespace freeflow::sim {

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
