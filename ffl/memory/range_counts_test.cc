#include "ffl/memory/range_counts.h"

#include <gtest/gtest.h>

#include <array>
#include <random>

namespace freeflow::ffl {
namespace {

TEST(RangeCounts, ReleasesOnlyWhatNobodyElseHolds) {
  RangeCounts counts;
  counts.Hold({0, 10});
  counts.Hold({3, 6});
  EXPECT_EQ(counts.Release({0, 10}), (std::vector<Range>{{0, 3}, {6, 10}}));
  EXPECT_TRUE(counts.Overlaps({0, 1})) << "unheld offsets stay known until they are erased";
  counts.Erase({0, 3});
  EXPECT_FALSE(counts.Overlaps({0, 3}));
  EXPECT_TRUE(counts.Overlaps({0, 4}));
}

TEST(RangeCounts, AgreesWithACounterPerOffset) {
  constexpr uint64_t kSize = 48;
  std::mt19937 random(1);
  RangeCounts counts;
  std::array<int, kSize> model{};
  std::vector<Range> held;
  for (int step = 0; step < 20'000; ++step) {
    if (random() % 8 >= held.size()) {
      const uint64_t start = random() % kSize;
      const Range range = held.emplace_back(Range{start, start + 1 + random() % (kSize - start)});
      counts.Hold(range);
      for (uint64_t i = range.start; i < range.end; ++i) ++model[i];
    } else {
      std::swap(held[random() % held.size()], held.back());
      for (uint64_t i = held.back().start; i < held.back().end; ++i) --model[i];
      for (const Range& unheld : counts.Release(held.back())) counts.Erase(unheld);
      held.pop_back();
    }
    for (uint64_t i = 0; i < kSize; ++i)
      ASSERT_EQ(counts.Overlaps({i, i + 1}), model[i] != 0) << step;
  }
}

}  // namespace
}  // namespace freeflow::ffl
