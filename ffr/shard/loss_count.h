// Tells a habit of losing from a rare loss.
#pragma once

#include <algorithm>

namespace freeflow::router {

// It bears `most_losses` that are not made up for. Each takes `wins_per_loss` wins.
class LossCount {
 public:
  constexpr LossCount(int most_losses, int wins_per_loss)
      : most_(most_losses * wins_per_loss), wins_per_loss_(wins_per_loss) {}

  // True if this loss is one too many. The count then starts again.
  bool Add(bool lost) {
    owed_ = std::max(owed_ + (lost ? wins_per_loss_ : -1), 0);
    if (owed_ <= most_) return false;
    owed_ = 0;
    return true;
  }

 private:
  int most_;
  int wins_per_loss_;
  int owed_ = 0;  // in wins
};

}  // namespace freeflow::router
