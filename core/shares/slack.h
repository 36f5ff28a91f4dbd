// How far a link's caps may come down. They leave a little of the link unused, for those that are
// short of their shares to take up. HPCC does that at once, and DCQCN at less than 1% of the line
// in a millisecond.
#pragma once

#include <span>

#include "core/shares/contender.h"

namespace freeflow::shares {

class Slack {
 public:
  // Call it once for each review. It returns what the caps may take away in all. If that is
  // negative, they give some back.
  double FindCut(std::span<Contender* const> contenders, std::span<const double> shares,
                 uint64_t line_bits);

  double capacity() const { return capacity_; }
  // Congestion still holds back one that has more than its share, so the link is full.
  bool is_crowded() const { return is_crowded_; }

 private:
  double FindCutWithBursts(double total);

  double capacity_ = 0;
  double smooth_total_ = 0;
  double slow_total_ = 0;  // these two with bursts
  double peak_ = 0;
  double free_total_ = 0;  // of those with no cap
  int gains_ = 0;          // of that, in a row
  double fraction_ = 0;    // of the capacity
  bool is_crowded_ = false;
};

}  // namespace freeflow::shares
