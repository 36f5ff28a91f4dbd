#include "core/sched/division.h"

#include <algorithm>

namespace freeflow {

std::vector<double> Divide(double whole, std::span<const Claimant> claimants) {
  std::vector<double> parts(claimants.size());
  const auto fill = [&](double level) {
    double sum = 0;
    for (size_t i = 0; const Claimant& one : claimants)
      sum += parts[i++] = std::min(std::max(one.weight * level, one.least), one.most);
    return sum;
  };
  if (const double guaranteed = fill(0); guaranteed >= whole) {
    for (double& part : parts) part = guaranteed == 0 ? 0 : part * whole / guaranteed;
    return parts;
  }
  // The sum is linear in the level between any two neighbours of these.
  std::vector<double> corners = {0};
  for (const Claimant& one : claimants)
    corners.insert(corners.end(), {one.least / one.weight, std::min(one.most, whole) / one.weight});
  std::ranges::sort(corners);
  const auto above =
      std::ranges::partition_point(corners, [&](double level) { return fill(level) < whole; });
  if (above == corners.end()) {
    fill(corners.back());
    return parts;
  }
  const double low = fill(above[-1]);
  fill(above[-1] + (*above - above[-1]) * (whole - low) / (fill(*above) - low));
  return parts;
}

}  // namespace freeflow
