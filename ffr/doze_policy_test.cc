#include "ffr/doze_policy.h"

#include <gtest/gtest.h>

namespace freeflow::router {
namespace {

class DozePolicyTest : public testing::Test {
 protected:
  static constexpr Duration kSoon = std::chrono::microseconds(5);

  void WakeFor(const abi::DoorbellPage* sender, Duration slept = kSoon, bool answered = false) {
    policy_.OnWake(slept);
    policy_.OnPoll(now_ += slept, sender, answered);
    policy_.OnPoll(now_, nullptr, false);
  }
  void Stream(int wake_ups = DozePolicy::kWakeUpsOfAStream) {
    for (int i = 0; i < wake_ups; ++i) WakeFor(&first_);
  }
  const abi::DoorbellPage* Streamer() const { return policy_.Streamer(now_); }

  abi::DoorbellPage first_{};
  abi::DoorbellPage second_{};
  DozePolicy policy_;
  Time now_ = std::chrono::seconds(1);
};

TEST_F(DozePolicyTest, DozesForAWhileForAProgramThatKeepsWakingIt) {
  Stream(DozePolicy::kWakeUpsOfAStream - 1);
  EXPECT_EQ(Streamer(), nullptr);
  Stream(1);
  EXPECT_EQ(Streamer(), &first_);
  EXPECT_EQ(policy_.Streamer(now_ + DozePolicy::kOfferTime), nullptr);
}

TEST_F(DozePolicyTest, QuestionsAndAnswersAreNoStream) {
  for (const bool between_hosts : {false, true}) {
    for (int i = 0; i < 10; ++i) {
      WakeFor(&first_);
      WakeFor(between_hosts ? nullptr : &second_, kSoon, between_hosts);
      EXPECT_EQ(Streamer(), nullptr);
    }
  }
}

TEST_F(DozePolicyTest, NorAreSparseRequestsOrThoseThatWakeNobody) {
  for (int i = 0; i < 10; ++i) {
    WakeFor(&first_, 2 * DozePolicy::kLongestGap);
    EXPECT_EQ(Streamer(), nullptr);
  }
  for (int i = 0; i < 10; ++i) policy_.OnPoll(now_ += kSoon, &first_, false);
  EXPECT_EQ(Streamer(), nullptr);
}

TEST_F(DozePolicyTest, ADozeThatFindsNothingIsTheLast) {
  Stream();
  WakeFor(nullptr, DozePolicy::kLongestDoze);
  EXPECT_EQ(Streamer(), nullptr);
}

TEST_F(DozePolicyTest, RestsIfAProgramKeepsWaitingUnseen) {
  for (int i = 0; i < DozePolicy::kLateDozesToRest; ++i) {
    Stream();
    ASSERT_EQ(Streamer(), &first_);
    WakeFor(&first_, DozePolicy::kLongestDoze);
  }
  Stream(100);
  EXPECT_EQ(Streamer(), nullptr);
  now_ += DozePolicy::kRestTime;
  Stream();
  EXPECT_EQ(Streamer(), &first_);
}

TEST_F(DozePolicyTest, BearsARareLateDoze) {
  for (int i = 0; i < 10 * DozePolicy::kLateDozesToRest; ++i) {
    Stream(2 * DozePolicy::kTimelyDozesPerLate);
    ASSERT_EQ(Streamer(), &first_);
    WakeFor(&first_, DozePolicy::kLongestDoze);
  }
}

}  // namespace
}  // namespace freeflow::router
