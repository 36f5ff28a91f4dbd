// The few statistics that results have.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>
#include <vector>

#include "sim/engine/run.h"

namespace freeflow::sim {

inline double Gigabits(uint64_t bytes, Picos time) {
  return time == Picos{} ? 0 : 8e-9 * static_cast<double>(bytes) / roce::SecondsIn(time);
}

inline double Microseconds(Picos time) { return static_cast<double>(time.count()) / 1e6; }

inline double PartOf(Picos part, Picos whole) {
  return whole == Picos{} ? 0 : roce::SecondsIn(part) / roce::SecondsIn(whole);
}

// By nearest rank. The values are in order, and there are some.
inline double Percentile(std::span<const double> values, size_t percent) {
  return values[std::max<size_t>((values.size() * percent + 99) / 100, 1) - 1];
}

// Jain's index of the bytes of those that had a flow for all of a time. One that has nothing to
// send is not treated unfairly.
class Fairness {
 public:
  explicit Fairness(Picos time) : time_(time) {}

  void Add(const Total& party) {
    if (party.busy < time_ - time_ / 1000 - std::chrono::nanoseconds(1)) return;
    const auto bytes = static_cast<double>(party.bytes);
    ++parties_;
    sum_ += bytes;
    squares_ += bytes * bytes;
  }

  // None for fewer than two.
  std::optional<double> index() const {
    return parties_ < 2 || sum_ == 0 ? std::nullopt
                                     : std::optional(sum_ * sum_ / squares_ / parties_);
  }

 private:
  Picos time_;
  int parties_ = 0;
  double sum_ = 0;
  double squares_ = 0;
};

}  // namespace freeflow::sim
