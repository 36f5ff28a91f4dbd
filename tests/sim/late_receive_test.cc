// On a NIC that must be handed its receives, one that was posted in time is never late.
#include "tests/sim/scenario.h"

namespace freeflow::test {
namespace {

using LateReceive = Scenario;

// What the library does after it has posted.
bool AwaitReceives(Party& party) {
  return party.await(
      [&] { return !abi::MustAwaitReceives(party.qp.header(), party.qp.receives.produced()); });
}

TEST_F(LateReceive, AProgramWaitsForTheNicOnlyIfItsPeerWouldNot) {
  for (const uint8_t retries : {0, 7, 6}) {
    a_.attributes.rnr_retry = retries;
    for (Party* party : {&a_, &b_}) party->Move(party->qp, QpState::kReset);
    Connect();
    cluster_.RunFor(std::chrono::milliseconds(20));
    b_.PostReceive(b_.qp, 1, {b_.region.Entry(0, Party::kBytes)});
    EXPECT_EQ(abi::MustAwaitReceives(b_.qp.header(), b_.qp.receives.produced()),
              retries != kEndlessRnrRetry);
    ASSERT_TRUE(AwaitReceives(b_));
    a_.PostMessage(1);
    EXPECT_EQ(a_.AwaitStatus(), Status::kSuccess);
    EXPECT_EQ(b_.AwaitStatus(), Status::kSuccess);
  }
}

TEST_F(LateReceive, NoWaitOutlastsAFailedQp) {
  a_.attributes.rnr_retry = 0;
  Connect();
  a_.PostMessage(1);
  EXPECT_EQ(a_.AwaitStatus(), Status::kRnrRetryExceeded);
  b_.Move(b_.qp, QpState::kError);
  b_.PostReceive(b_.qp, 1, {});
  EXPECT_TRUE(AwaitReceives(b_));
  EXPECT_EQ(b_.AwaitStatus(), Status::kFlushed);
}

}  // namespace

}  // namespace freeflow::test
