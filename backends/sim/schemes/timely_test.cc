#include "backends/sim/schemes/timely.h"

#include <gtest/gtest.h>

#include "backends/sim/schemes/schemes.h"

namespace freeflow::congestion {
namespace {

// The four cases of the paper's algorithm, with β = 0.8, α = 0.875 and δ = 100 Mbit/s.
TEST(Timely, FollowsItsFormulaOnceInEachRoundTrip) {
  const std::vector<double> values = DefaultsOf(SchemeNamed("timely"));
  Timely timely({.line_bits = 100e9, .least_bits = 1e6}, values);
  uint64_t sent = 0;
  const auto after = [&](int microseconds) {
    const Ack ack{.round_trip = std::chrono::microseconds(microseconds),
                  .sequence = sent + 1,
                  .sent = sent + 10};
    sent += 10;
    timely.OnAck(ack, {});
    timely.OnAck(ack, {});
    return timely.rate_bits;
  };
  after(100);
  const double rising = 100e9 * (1 - 0.8 * 0.875 * 10 / 20);
  EXPECT_NEAR(after(110), rising, 1);
  EXPECT_NEAR(after(100), rising + 100e6, 1) << "falling";
  EXPECT_NEAR(after(40), rising + 200e6, 1) << "below the low threshold";
  EXPECT_NEAR(after(1000), (rising + 200e6) * (1 - 0.8 * (1 - 500.0 / 1000)), 1);
}

}  // namespace
}  // namespace freeflow::congestion
