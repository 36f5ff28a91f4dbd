// Finds the caps that help nobody. No router sees paths, so it is done by experiment: while all
// other caps stand still, one is raised in two steps. If the total rises with it both times, that
// aggregate's path has room, and it shares no bottleneck with those that run free.
#pragma once

#include <span>

#include "core/shares/contender.h"

namespace freeflow::shares {

class Trials {
 public:
  bool is_active() const { return is_active_; }
  // Those that run free have stopped gaining, so the links that they cross are full.
  bool has_settled() const { return checks_without_gain_ >= kChecksToSettle; }

  // Call it at each check. When a round ends, each contender has its `verdict`.
  void OnCheck(std::span<Contender* const> contenders);
  void BeginRound(std::span<Contender* const> contenders);

 private:
  static constexpr int kChecksToSettle = 3;

  void BeginNext(std::span<Contender* const> contenders);
  void Raise(Contender& one, double total);

  bool is_active_ = false;
  double best_free_total_ = 0;
  int checks_without_gain_ = 0;
  // Of the trial under way.
  int steps_ = 0;
  double step_ = 0;
  double rate_before_ = 0;
  double total_before_ = 0;
};

}  // namespace freeflow::shares
