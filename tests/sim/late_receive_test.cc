// How receives reach the NIC. One that was posted in time is never late.
#include "tests/sim/load.h"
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
    for (Party* party : {&a_, &b_}) party->SetState(party->qp, QpState::kReset);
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

TEST_F(LateReceive, AMessageThatOvertakesItsReceiveDoesNotWaitOutTheLongestRnrTimer) {
  a_.attributes.rnr_retry = kEndlessRnrRetry;
  b_.attributes.min_rnr_timer = 0;
  Connect();
  cluster_.RunFor(std::chrono::milliseconds(20));
  a_.PostMessage(1);
  cluster_.RunFor(std::chrono::milliseconds(5));
  b_.PostReceive(b_.qp, 1, {b_.region.Entry(0, Party::kBytes)});
  const Time posted = cluster_.now();
  EXPECT_EQ(b_.AwaitStatus(), Status::kSuccess);
  EXPECT_LT(cluster_.now() - posted, std::chrono::milliseconds(5));
}

TEST_F(LateReceive, NoWaitOutlastsAFailedQp) {
  a_.attributes.rnr_retry = 0;
  Connect();
  a_.PostMessage(1);
  EXPECT_EQ(a_.AwaitStatus(), Status::kRnrRetryExceeded);
  b_.SetState(b_.qp, QpState::kError);
  b_.PostReceive(b_.qp, 1, {});
  EXPECT_TRUE(AwaitReceives(b_));
  EXPECT_EQ(b_.AwaitStatus(), Status::kFlushed);
}

TEST(LaggingReceiver, ItsFirstNewReceiveWakesNobodyAndNoneIsForgotten) {
  Cluster cluster(1, 1, soft::MakeNic);
  Program program(cluster, 0, 1);
  program.capacity.sends = program.capacity.receives = 128;
  Program::Cq sent = program.CreateCq();
  const Program::Cq received = program.CreateCq();
  Program::Qp sender = program.CreateQp(sent);
  Program::Qp receiver = program.CreateQp(received);
  program.Connect(sender, program.address, receiver.qpn);
  program.Connect(receiver, program.address, sender.qpn);
  const auto completions = [&] { return received.ring.FindEnd(); };
  const auto rings = [&] { return receiver.header().receive_notice != abi::ReceiveNotice::kNone; };
  const auto repost = [&] { program.PostReceive(receiver, 0, {}); };
  for (int i = 0; i < 100; ++i) repost();
  for (int i = 0; i < 110; ++i)
    program.PostSend(sender, {.opcode = Opcode::kSend}, std::span<const std::byte>());

  ASSERT_TRUE(cluster.RunUntil([&] { return completions() == 100; }));
  cluster.RunFor(std::chrono::microseconds(1));
  EXPECT_FALSE(rings());
  repost();
  EXPECT_TRUE(
      cluster.RunUntil([&] { return completions() == 101; }, std::chrono::microseconds(10)));
  cluster.RunFor(std::chrono::microseconds(10));
  EXPECT_TRUE(rings());
}

}  // namespace

}  // namespace freeflow::test
