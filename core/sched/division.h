// Weighted max-min division with guarantees: each claimant gets its weight times one level, but no
// less than its least and no more than its most.
#pragma once

#include <cmath>
#include <span>
#include <vector>

namespace freeflow {

struct Claimant {
  double weight = 1;
  double least = 0;
  double most = HUGE_VAL;
};

// The parts add up to `whole`, unless all get their most. Guarantees that exceed the whole are
// lowered in proportion.
std::vector<double> Divide(double whole, std::span<const Claimant> claimants);

}  // namespace freeflow
