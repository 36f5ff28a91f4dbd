// Divides a link whose capacity nobody states, among aggregates that are believed to cross it.
//
// Those that have less than their share run free, so the link stays full. Those that have more are
// capped at their share of what all deliver together. The caps come down only as fast as the others
// take up the slack, since congestion control may need 100 ms for that, and since the belief may be
// wrong. One that gains nothing is taken to be held back elsewhere, and is tried again later.
#pragma once

#include <span>
#include <vector>

#include "core/shares/contender.h"
#include "core/shares/slack.h"
#include "core/shares/trials.h"

namespace freeflow::shares {

class Bottleneck {
 public:
  using Contenders = std::span<Contender* const>;

  // `cause` is the hindrance that claims give for this link's caps. `line_bits` is a port's rate.
  Bottleneck(Hindrance cause, uint64_t line_bits) : cause_(cause), line_bits_(line_bits) {}

  // Whether one has a cap, or is short of its share.
  bool IsContested(Contenders contenders, Time now);
  // Sets each one's `cap`, and may raise its `tier`. `interval` is the time between claims.
  void Review(Contenders contenders, Duration interval, Time now);

 private:
  static constexpr int kChecksUntilTrials = 7;

  // The contenders have no port in common, and nothing else explains their claims.
  bool is_guess() const { return cause_ == Hindrance::kFabric; }
  std::vector<double> FindShares(Contenders contenders, Time now) const;
  void SetCaps(Contenders contenders, std::span<const double> shares, double cut) const;
  // The one that is shortest of its share, of those that have stopped gaining.
  Contender* FindStalled(Contenders contenders, std::span<const double> shares);
  static bool EndTrials(Contenders contenders, Time now);
  void Restart(Contenders contenders);
  void Check(Contenders contenders, std::span<const double> shares, Duration interval, Time now);

  Hindrance cause_;
  uint64_t line_bits_;
  Trials trials_;
  Slack slack_;
  int reviews_ = 0;  // since the last check
  int64_t checks_until_trials_ = kChecksUntilTrials;
  Time next_review_{};
};

}  // namespace freeflow::shares
