#include "ffr/shard/deferred_wake_policy.h"

#include <gtest/gtest.h>

namespace freeflow::router {
namespace {

class DeferredWakePolicyTest : public testing::Test {
 protected:
  static constexpr Duration kSoon = std::chrono::microseconds(5);

  void WakeFor(const abi::DoorbellPage* sender, Duration slept = kSoon, bool answered = false) {
    policy_.OnWake(slept);
    policy_.OnPoll(now_ += slept, sender, answered);
    policy_.OnPoll(now_, nullptr, false);
  }
  void Stream(int wake_ups = DeferredWakePolicy::kWakeUpsOfAStream) {
    for (int i = 0; i < wake_ups; ++i) WakeFor(&first_);
  }
  const abi::DoorbellPage* Streamer() const { return policy_.Streamer(now_); }

  abi::DoorbellPage first_{};
  abi::DoorbellPage second_{};
  DeferredWakePolicy policy_;
  Time now_ = std::chrono::seconds(1);
};

TEST_F(DeferredWakePolicyTest, DefersForAWhileForAProgramThatKeepsWakingIt) {
  Stream(DeferredWakePolicy::kWakeUpsOfAStream - 1);
  EXPECT_EQ(Streamer(), nullptr);
  Stream(1);
  EXPECT_EQ(Streamer(), &first_);
  EXPECT_EQ(policy_.Streamer(now_ + DeferredWakePolicy::kOfferTime), nullptr);
}

TEST_F(DeferredWakePolicyTest, QuestionsAndAnswersAreNoStream) {
  for (const bool between_hosts : {false, true}) {
    for (int i = 0; i < 10; ++i) {
      WakeFor(&first_);
      WakeFor(between_hosts ? nullptr : &second_, kSoon, between_hosts);
      EXPECT_EQ(Streamer(), nullptr);
    }
  }
}

TEST_F(DeferredWakePolicyTest, NorAreSparseRequestsOrThoseThatWakeNobody) {
  for (int i = 0; i < 10; ++i) {
    WakeFor(&first_, 2 * DeferredWakePolicy::kLongestGap);
    EXPECT_EQ(Streamer(), nullptr);
  }
  for (int i = 0; i < 10; ++i) policy_.OnPoll(now_ += kSoon, &first_, false);
  EXPECT_EQ(Streamer(), nullptr);
}

TEST_F(DeferredWakePolicyTest, ADeferralThatFindsNothingIsTheLast) {
  Stream();
  WakeFor(nullptr, DeferredWakePolicy::kLongestDeferral);
  EXPECT_EQ(Streamer(), nullptr);
}

TEST_F(DeferredWakePolicyTest, RestsIfAProgramKeepsWaitingUnseen) {
  for (int i = 0; i < DeferredWakePolicy::kLateDeferralsToRest; ++i) {
    Stream();
    ASSERT_EQ(Streamer(), &first_);
    WakeFor(&first_, DeferredWakePolicy::kLongestDeferral);
  }
  Stream(100);
  EXPECT_EQ(Streamer(), nullptr);
  now_ += DeferredWakePolicy::kRestTime;
  Stream();
  EXPECT_EQ(Streamer(), &first_);
}

TEST_F(DeferredWakePolicyTest, BearsARareLateDeferral) {
  for (int i = 0; i < 10 * DeferredWakePolicy::kLateDeferralsToRest; ++i) {
    Stream(2 * DeferredWakePolicy::kTimelyDeferralsPerLate);
    ASSERT_EQ(Streamer(), &first_);
    WakeFor(&first_, DeferredWakePolicy::kLongestDeferral);
  }
}

}  // namespace
}  // namespace freeflow::router
