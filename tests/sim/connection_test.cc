// Two cores agree on connections and keys through messages alone.
#include "tests/sim/scenario.h"

namespace freeflow::test {
namespace {

using std::chrono::milliseconds;
using Connection = Scenario;

TEST_F(Connection, ASendWaitsForAPeerThatConnectsLate) {
  a_.ConnectTo(b_);
  a_.PostMessage(1);
  cluster_.RunFor(milliseconds(300));
  b_.ConnectTo(a_);
  b_.PostReceive(b_.qp, 2, {b_.region.Entry(0, Party::kBytes)});
  EXPECT_EQ(a_.AwaitStatus(), Status::kSuccess);
  const abi::WorkCompletion received = b_.AwaitCompletion(b_.cq);
  EXPECT_EQ(received.qpn, b_.qp.qpn);
  EXPECT_EQ(received.source_qpn, a_.qp.qpn);
  EXPECT_TRUE(Arrived());
}

TEST_F(Connection, SlowNicsDoNotUseUpAShortRetryTime) {
  a_.attributes.timeout = 1;
  a_.attributes.retry_count = 0;
  b_.ConnectTo(a_);
  a_.ConnectTo(b_);
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
}

TEST_F(Connection, APeerThatNeverConnectsGivesRetryExceededAfterTheRetryTime) {
  a_.ConnectTo(b_);
  const Time start = cluster_.now();
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kRetryExceeded);
  EXPECT_GE(cluster_.now() - start, 8 * AckTimeout(14));
  EXPECT_LT(cluster_.now() - start, 9 * AckTimeout(14));
}

TEST_F(Connection, AnAddressThatIsLocatedLateIsFoundThen) {
  const auto directory = std::exchange(cluster_.directory, {});
  Connect();
  a_.PostSend(a_.qp, {.opcode = Opcode::kWrite, .flags = send_flag::kSignalled},
              std::vector<abi::Sge>{});
  cluster_.RunFor(milliseconds(100));
  EXPECT_FALSE(a_.cq.Poll());
  cluster_.directory = directory;
  EXPECT_EQ(a_.AwaitStatus(), Status::kSuccess);
}

TEST_F(Connection, TheLinkLocalGidReachesTheSameContainer) {
  a_.Connect(a_.qp, b_.address.LinkLocalAlias(), b_.qp.qpn);
  b_.ConnectTo(a_);
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
}

TEST_F(Connection, OneEndCanResetAndConnectAgainWhileTheOtherStays) {
  Connect();
  b_.PostReceive(b_.qp, 7, {b_.region.Entry(0, Party::kBytes)});
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
  a_.SetState(a_.qp, QpState::kReset);
  a_.ConnectTo(b_);
  a_.PostMessage(1);
  EXPECT_EQ(a_.AwaitStatus(), Status::kSuccess);
  EXPECT_EQ(b_.AwaitCompletion(b_.cq).request_id, 7);
}

TEST_F(Connection, WhatWasLostBetweenTwoNodesIsMadeUpFor) {
  Connect();
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
  const auto set_reachable = [&](bool reachable) {
    cluster_.loses_messages = !reachable;
    a_.node().shard().SetReachable(b_.node().id(), reachable);
    b_.node().shard().SetReachable(a_.node().id(), reachable);
  };
  set_reachable(false);
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess) << "a running connection needs no messages";
  b_.SetState(b_.qp, QpState::kReset);
  b_.ConnectTo(a_);
  set_reachable(true);
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
  EXPECT_EQ(a_.node().key_queries_sent, 2) << "the key might have been revoked meanwhile";
}

TEST_F(Connection, AThirdPartyThatKnowsTheNumbersReachesNothing) {
  Connect();
  Party intruder(cluster_, 2, 3);
  FillPattern(intruder.region.Bytes(0, Party::kBytes), 9);
  intruder.ConnectTo(b_);
  EXPECT_EQ(intruder.WriteTo(b_.region), Status::kRetryExceeded);
  EXPECT_TRUE(b_.Untouched());
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
}

TEST_F(Connection, NothingCrossesTenantsEvenByAgreement) {
  Party other(cluster_, 1, 3, TenantId{2});
  a_.ConnectTo(other);
  other.ConnectTo(a_);
  EXPECT_EQ(a_.WriteTo(other.region), Status::kRetryExceeded);
  EXPECT_TRUE(other.Untouched());
}

TEST_F(Connection, ARkeyIsFetchedOnceAndNeverReachesTheNicAsItIs) {
  Connect();
  const Program::Region second = b_.Register(Party::kBytes);
  for (int i = 0; i < 10; ++i)
    EXPECT_EQ(a_.WriteTo(i % 2 == 0 ? b_.region : second), Status::kSuccess);
  EXPECT_TRUE(Arrived());
  EXPECT_EQ(a_.node().key_queries_sent, 2);
  for (const uint32_t number :
       {Raw(a_.region.key), Raw(b_.region.key), Raw(second.key), Raw(a_.qp.qpn)}) {
    EXPECT_FALSE(FakeNicOf(a_.node()).numbers_seen().contains(number));
  }
}

TEST_F(Connection, APhysicalKeyIsOfNoUseToAProgram) {
  Connect();
  b_.PostReceive(b_.qp, 1, {b_.region.Entry(0, 1)});
  cluster_.RunFor(milliseconds(1));
  // The soft NIC's keys are larger than its QP numbers here.
  const VirtualKey physical{*FakeNicOf(b_.node()).numbers_seen().rbegin()};
  EXPECT_EQ(a_.Write(b_.region.address, physical), Status::kRemoteAccess);
  EXPECT_TRUE(b_.Untouched());
}

TEST_F(Connection, ADeregisteredKeyLeavesThePeersCache) {
  Connect();
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
  b_.Call(abi::DeregisterMemory{b_.region.handle});
  cluster_.RunFor(milliseconds(1));
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kRemoteAccess);
  EXPECT_EQ(a_.node().key_queries_sent, 2);
}

TEST_F(Connection, AKeyOfAnotherPdIsRefusedOnBothSides) {
  Connect();
  b_.Call(abi::CreatePd{PdHandle{99}});
  const Program::Region foreign = b_.Register(Party::kBytes, access_flag::kAll, PdHandle{99});
  b_.PostSend(b_.qp, {.opcode = Opcode::kSend}, {foreign.Entry(0, 1)});
  EXPECT_EQ(b_.AwaitStatus(), Status::kLocalProtection);
  for (Party* party : {&a_, &b_}) party->SetState(party->qp, QpState::kReset);
  Connect();
  EXPECT_EQ(a_.WriteTo(foreign), Status::kRemoteAccess);
}

}  // namespace
}  // namespace freeflow::test
