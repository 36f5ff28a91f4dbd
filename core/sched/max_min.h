// Max-min fair division: every claimant gets what it wants, up to one level that is the same for
// all.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace freeflow {

// The level at which the parts add up to `whole`. It is infinite if all the demands fit.
inline double MaxMinLevel(double whole, std::vector<double> demands) {
  std::ranges::sort(demands);
  auto claimants = static_cast<double>(demands.size());
  for (const double demand : demands) {
    if (demand * claimants >= whole) return whole / claimants;
    whole -= demand;
    --claimants;
  }
  return HUGE_VAL;
}

}  // namespace freeflow
