#include "sim/field/size_distribution.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "sim/field/limits.h"

namespace freeflow::sim {

// The last value is 1 or 100, which tells the scale. Notes may follow it.
Result<SizeDistribution> SizeDistribution::Read(Rows rows) {
  SizeDistribution sizes;
  Point last{0, 0};
  size_t columns = 0;  // the first row decides
  while (last.fraction < 100 && rows.Next() && (last.fraction != 1 || rows.StartsWithNumber())) {
    if (columns == 0) columns = rows.words().size() == 3 ? 3 : 2;
    if (!rows.HasColumns(columns, columns == 2 ? "bytes cumulative_percent" : "bytes 1 cumulative"))
      break;
    const Point point{rows.Real(0, "bytes", kMaxFlowBytes), rows.Real(columns - 1, "percent", 100)};
    if (point.bytes < last.bytes || point.fraction < last.fraction)
      rows.Complain("this row is below the one before; put them in rising order");
    sizes.points_.push_back(last = point);
  }
  if (last.fraction != 1 && last.fraction != 100)
    rows.Complain(
        fmt::format("the distribution ends at {:g}; it must reach 100, or 1 if it is in "
                    "fractions",
                    last.fraction));
  RETURN_IF_ERROR(rows.outcome());
  for (Point& point : sizes.points_) point.fraction /= last.fraction;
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
