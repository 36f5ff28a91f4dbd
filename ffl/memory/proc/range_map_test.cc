#include "ffl/memory/proc/range_map.h"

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
  EXPECT_FALSE(counts.Overlaps({0, 3}));
  EXPECT_TRUE(counts.Overlaps({0, 4}));
}

TEST(RangeMap, AgreesWithAValuePerOffsetAndJoinsEqualNeighbours) {
  constexpr uint64_t kSize = 48;
  std::mt19937 random(1);
  RangeMap<int> map;
  std::array<int, kSize> model{};  // 0 for none
  for (int step = 0; step < 20'000; ++step) {
    const uint64_t start = random() % kSize;
    const Range range{start, start + 1 + random() % (kSize - start)};
    const auto change = [](int& value) { value = value % 3 + 1; };
    const bool erases = random() % 4 == 0;
    erases ? map.Erase(range) : map.Update(range, change);
    for (uint64_t i = range.start; i < range.end; ++i)
      erases ? void(model[i] = 0) : change(model[i]);

    std::array<int, kSize> shown{};
    for (const auto& [part, value] : map.EntriesIn({0, kSize}))
      std::fill(shown.begin() + part.start, shown.begin() + part.end, value);
    ASSERT_EQ(shown, model);
    size_t runs = 0;
    for (uint64_t i = 0; i < kSize; ++i) {
      runs += model[i] != 0 && (i == 0 || model[i - 1] != model[i]);
      ASSERT_EQ(map.Overlaps({i, i + 1}), model[i] != 0);
    }
    ASSERT_EQ(map.size(), runs);
    ASSERT_EQ(map.total_length(), kSize - std::ranges::count(model, 0));
  }
}

}  // namespace
}  // namespace freeflow::ffl
