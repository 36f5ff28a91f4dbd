#include "ffr/shard/spin_policy.h"

#include <gtest/gtest.h>

namespace freeflow::router {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

class SpinPolicyTest : public testing::Test {
 protected:
  void Poll(Duration later, bool worked) { policy_.OnPoll(now_ += later, worked); }
  void SleepThenWork(Duration slept, Duration busy = microseconds(1)) {
    policy_.OnWake(now_ += slept);
    Poll({}, true);
    Poll(busy, false);
  }

  SpinPolicy policy_;
  Time now_ = milliseconds(1000);
};

TEST_F(SpinPolicyTest, SpinsForAWhileAfterWork) {
  SleepThenWork({});
  EXPECT_TRUE(policy_.SpinningPays(now_));
  EXPECT_FALSE(policy_.SpinningPays(now_ + SpinPolicy::kSpinTime));
}

TEST_F(SpinPolicyTest, StopsSpinningForSparseWorkAndStartsAgainForDense) {
  for (int i = 0; i < 3; ++i) SleepThenWork(milliseconds(1));
  EXPECT_FALSE(policy_.SpinningPays(now_));
  SleepThenWork(microseconds(30));
  EXPECT_TRUE(policy_.SpinningPays(now_));
}

TEST_F(SpinPolicyTest, RestsAfterLosingItsCoreTwice) {
  SleepThenWork({});
  for (const bool still_spins : {true, false}) {
    Poll(milliseconds(3), true);
    Poll(microseconds(1), false);
    Poll(microseconds(1), true);
    Poll(microseconds(1), false);
    EXPECT_EQ(policy_.SpinningPays(now_), still_spins);
  }
}

TEST_F(SpinPolicyTest, LingersOnlyWhereAnotherCoreAnswers) {
  policy_.OnSend(now_, true);
  policy_.OnSend(now_ += microseconds(5), true);
  EXPECT_FALSE(policy_.LingeringPays(now_));
  policy_.OnSend(now_ += microseconds(5), false);
  EXPECT_FALSE(policy_.LingeringPays(now_)) << "the program on this core must run now";
  policy_.OnSend(now_ += microseconds(5), true);
  EXPECT_TRUE(policy_.LingeringPays(now_));
  EXPECT_FALSE(policy_.LingeringPays(now_ + SpinPolicy::kLingerTime));
}

TEST_F(SpinPolicyTest, LingersLongerForAnotherHostButNotOnTheLastOfItsCredit) {
  SleepThenWork(milliseconds(1), {});
  policy_.OnSend(now_, true);
  policy_.OnStreamInput(now_ + microseconds(150));
  policy_.OnSend(now_, true);
  EXPECT_TRUE(policy_.LingeringPays(now_ + SpinPolicy::kLingerTime));
  Poll(microseconds(900), true);
  policy_.OnStreamInput(now_ - microseconds(890));
  policy_.OnSend(now_, true);
  EXPECT_FALSE(policy_.LingeringPays(now_));
}

TEST_F(SpinPolicyTest, FindsARivalInYieldsThatKeepLosingTheCore) {
  for (int i = 1; i < 1000; ++i) policy_.OnYield(now_, microseconds(i % 100 == 0 ? 20 : 1));
  EXPECT_FALSE(policy_.HasRival(now_));
  for (int i = 0; i < 4; ++i) policy_.OnYield(now_, microseconds(20));
  EXPECT_TRUE(policy_.HasRival(now_));
}

TEST_F(SpinPolicyTest, KeepsRealtimePriorityOnlyWhileItLeavesTheCoreTime) {
  for (int i = 0; i < 1000; ++i) SleepThenWork(microseconds(40), microseconds(60));
  EXPECT_TRUE(policy_.MayRunRealtime(now_));
  for (int i = 0; i < 100; ++i) SleepThenWork(microseconds(10), microseconds(90));
  EXPECT_FALSE(policy_.MayRunRealtime(now_));
}

}  // namespace
}  // namespace freeflow::router
