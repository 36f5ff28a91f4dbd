#include "ffl/direct/linger_policy.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace freeflow::ffl::direct {
namespace {

constexpr int64_t kMicrosecond = kMillisecond / 1000;

class LingerPolicyTest : public testing::Test {
 protected:
  // Returns before how many of those messages the thread lingered.
  int Receive(int messages, int64_t gap) {
    int lingers = 0;
    for (int i = 0; i < messages; ++i, now_ += gap) {
      if (!policy_.OnEvents(now_)) continue;
      ++lingers;
      policy_.OnLingered(now_ + std::min(gap, LingerPolicy::kLingerTime),
                         gap <= LingerPolicy::kLingerTime);
    }
    return lingers;
  }

  LingerPolicy policy_;
  int64_t now_ = kSecond;
};

TEST_F(LingerPolicyTest, LingersThroughADenseExchangeAndNotBetweenSparseMessages) {
  EXPECT_EQ(Receive(1000, kMillisecond), 0);
  EXPECT_EQ(Receive(1000, 20 * kMicrosecond), 999);
}

TEST_F(LingerPolicyTest, WastesUnderATenthOfACoreOnMessagesThatAlwaysComeTooLate) {
  const int64_t wasted = Receive(10'000, 100 * kMicrosecond) * LingerPolicy::kLingerTime;
  EXPECT_GT(wasted, kSecond / 20) << "it must keep trying";
  EXPECT_LT(wasted, kSecond / 10);
}

TEST_F(LingerPolicyTest, RestsAfterLosingItsCore) {
  Receive(2, 20 * kMicrosecond);
  policy_.OnLingered(now_ += 3 * kMillisecond, true);
  EXPECT_EQ(Receive(10'000, 20 * kMicrosecond), 0);
  EXPECT_GT(Receive(10'000, 20 * kMicrosecond), 5000);
}

}  // namespace
}  // namespace freeflow::ffl::direct
