#include "ffr/balance/choice.h"

#include <gtest/gtest.h>

#include <vector>

namespace freeflow::router::balance {
namespace {

std::optional<Choice> Choose(const std::vector<double>& busy,
                             const std::vector<GroupLoad>& groups) {
  return ChooseMove(busy, groups);
}

TEST(ChooseMove, TheGroupThatEvensTheLoadGoesToTheIdlestShard) {
  EXPECT_EQ(Choose({1, 0.4, 0.1}, {{0, 1}, {0, 4}, {0, 5}, {1, 9}}), (Choice{1, 2}));
}

TEST(ChooseMove, AShardWithRoomKeepsItsContainers) {
  EXPECT_FALSE(Choose({0.7, 0}, {{0, 1}, {0, 1}}));
}

TEST(ChooseMove, NoMoveMerelyShiftsTheSaturation) {
  EXPECT_FALSE(Choose({1, 0}, {{0, 100}, {0, 1}, {0, 0}}));
  EXPECT_FALSE(Choose({1, 0.6}, {{0, 1}, {0, 1}, {1, 1}}));
}

TEST(ChooseMove, AGroupThatCannotMoveStillCountsAsLoad) {
  EXPECT_EQ(Choose({1, 0}, {{0, 5, false}, {0, 3}, {0, 2}}), (Choice{1, 1}));
  EXPECT_FALSE(Choose({1, 0}, {{0, 9, false}, {0, 1}}));
}

}  // namespace
}  // namespace freeflow::router::balance
