// An aggregate as its arbiter knows it, and the division of a rate among such aggregates.
#pragma once

#include <cmath>
#include <span>
#include <vector>

#include "core/host/peer_message.h"

namespace freeflow::shares {

// An aggregate within this of its share is left alone.
inline constexpr double kTolerance = 0.04;

enum class Verdict : uint8_t { kNone, kAwaited, kOnTrial, kHasRoom };  // see Trials

struct Contender {
  double rate() const { return bits; }
  bool is_congested() const { return claim.hindrance == Hindrance::kCongestion; }
  bool is_capped() const { return cap != HUGE_VAL; }

  NodeId node{};
  peer::Claim claim;
  double bits = 0;  // as claimed, but smoothed if it is bursty
  Time heard_at{};
  peer::Allowance told;
  Time told_at = Time::min();

  double ingress_cap = HUGE_VAL;
  // Inside the fabric, all are first taken to share one link. Those that are shown not to are taken
  // to share another, and so on.
  uint8_t tier = 0;
  Time tier_since{};

  // The rest is for Bottleneck and Trials.
  double cap = HUGE_VAL;
  double ceiling = HUGE_VAL;  // it has got no more than this when more was on offer
  Time ceiling_until{};
  uint8_t ceilings = 0;   // in a row
  double first_rate = 0;  // when the contest began
  uint8_t reviews = 0;    // as far as they count for that
  double rate_sum = 0;    // of the reviews since the last check
  double mean_rate = 0;   // between the last two checks
  double best_rate = 0;   // while it is short of its share
  uint8_t checks_without_gain = 0;
  Verdict verdict{};
};

inline double TotalRate(std::span<Contender* const> contenders) {
  double total = 0;
  for (const Contender* one : contenders) total += one->rate();
  return total;
}

// By the weights and guarantees of tenants, and then of each one's containers. A container's
// aggregates share equally. `most` is by contender, as is the result.
std::vector<double> DivideByTerms(double whole, std::span<Contender* const> contenders,
                                  std::span<const double> most);

// Sets each one's `ingress_cap`. They all lead into one host.
void DivideIngress(std::span<Contender* const> contenders);

}  // namespace freeflow::shares
