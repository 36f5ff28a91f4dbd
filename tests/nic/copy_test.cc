// The soft NIC's copy, through the caches and past them.
#include "backends/engine/copy.h"

#include <gtest/gtest.h>

#include <vector>

#include "backends/conformance/pattern.h"

namespace freeflow::engine {
namespace {

constexpr float kBypassCost = 1;
constexpr int kCopiesPerRound = CacheBypass::kCopiesPerSample * CacheBypass::kSamplesPerRound;
constexpr int kManyRounds = 10 * CacheBypass::kRoundsToStay;

// Returns the part of the copies that went past the caches.
double RunRounds(CacheBypass& bypass, int rounds, float plain_cost,
                 float bypass_cost = kBypassCost) {
  int past = 0;
  for (int i = 0; i < rounds * kCopiesPerRound; ++i) {
    past += bypass.on() ? 1 : 0;
    if (bypass.WantsSample()) bypass.OnSample(bypass.on() ? bypass_cost : plain_cost, kBypassCost);
  }
  return static_cast<double>(past) / (rounds * kCopiesPerRound);
}

CacheBypass SwitchedOn() {
  CacheBypass bypass;
  RunRounds(bypass, 1, 5);
  EXPECT_TRUE(bypass.on());
  return bypass;
}

TEST(CacheBypass, IsNotTriedWherePlainCopiesAreAboutAsFast) {
  CacheBypass bypass;
  EXPECT_EQ(RunRounds(bypass, kManyRounds, 1.2F), 0);
}

TEST(CacheBypass, IsOnWhilePlainCopiesAreSlow) {
  CacheBypass bypass;
  EXPECT_GT(RunRounds(bypass, kManyRounds, 5), 0.95);
  RunRounds(bypass, CacheBypass::kRoundsToStay, 0.5F);
  EXPECT_EQ(RunRounds(bypass, kManyRounds, 0.5F), 0);
}

TEST(CacheBypass, IsSeldomTriedWhereItGainsNothing) {
  CacheBypass bypass;
  EXPECT_LT(RunRounds(bypass, kManyRounds, 5, 4.8F), 0.02);
}

TEST(CacheBypass, InterruptedCopiesDoNotSwitchItOn) {
  CacheBypass bypass;
  for (int i = 0; i < 1000; ++i) {
    bypass.OnSample(i % 4 == 0 ? kBypassCost : 1000, kBypassCost);
    ASSERT_FALSE(bypass.on());
  }
}

TEST(Place, PastTheCachesMovesJustItsBytesAtAnyAlignment) {
  for (size_t shift = 0; shift <= 130; ++shift) {
    const size_t length = 16384 + 3 * shift;
    std::vector<std::byte> source(length + 7);
    std::vector<std::byte> target(length + 256);
    const std::span from = std::span(source).subspan(shift % 7, length);
    test::FillPattern(from, shift);
    std::vector<std::byte> expected = target;
    std::ranges::copy(from, &expected[shift]);
    CacheBypass bypass = SwitchedOn();
    Place(&target[shift], from.data(), length, bypass);
    EXPECT_TRUE(target == expected) << shift;
  }
}

TEST(Place, RangesMayOverlapEitherWay) {
  constexpr size_t kLength = 32768;
  for (const auto& [to, from] : {std::pair(0U, 100U), std::pair(100U, 0U)}) {
    std::vector<std::byte> memory(kLength + 100);
    test::FillPattern(std::span(memory).subspan(from, kLength), 1);
    CacheBypass bypass = SwitchedOn();
    Place(&memory[to], &memory[from], kLength, bypass);
    EXPECT_TRUE(test::HasPattern(std::span(memory).subspan(to, kLength), 1));
  }
}

}  // namespace
}  // namespace freeflow::engine
