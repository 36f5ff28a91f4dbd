// Contexts that close, idle and reach their limits.
#include "tests/sim/scenario.h"

namespace freeflow::test {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;
using Lifetime = Scenario;

TEST_F(Lifetime, ClosingInTheMiddleOfAnyRequestFreesEverything) {
  const abi::QpLayout layout(QpType::kRc, Program::kCapacity);
  for (uint32_t kind = 0; kind < 4; ++kind) {
    Party party(cluster_, 2, 10 + kind);
    party.ConnectTo(party);
    party.PostMessage(1);
    const std::array<abi::Request, 4> requests = {
        abi::CreatePd{PdHandle{50}}, abi::RegisterMemory{RegionHandle{50}, Program::kPd},
        abi::CreateQp{QpHandle{50}, Program::kPd, party.cq.handle, party.cq.handle, 0,
                      Program::kCapacity, QpType::kRc},
        abi::ModifyQp{party.qp.handle, abi::qp_mask::kState, {.state = QpState::kError}}};
    Shard& shard = party.node().shard();
    shard.Execute(party.context, requests[kind], NewMemory(layout.size_bytes()),
                  [](const abi::Reply&) { ADD_FAILURE() << "a closed context got a reply"; });
    bool closed = false;
    shard.CloseContext(party.context, [&] { closed = true; });
    ASSERT_TRUE(cluster_.RunUntil([&] { return closed; }));
    EXPECT_EQ(party.Report().usage, Usage{});
    EXPECT_EQ(FakeNicOf(party.node()).live_objects(), 0);
    EXPECT_EQ(party.region.memory.mapping.use_count(), 1);
    EXPECT_EQ(party.qp.memory.mapping.use_count(), 1);
  }
}

TEST_F(Lifetime, APeerOfAClosedContextGetsRetryExceededThenFlushes) {
  Connect();
  a_.PostMessage(1);
  a_.PostMessage(2);
  cluster_.RunFor(milliseconds(50));
  b_.node().shard().RemoveContainer(b_.container);
  EXPECT_EQ(a_.AwaitStatus(), Status::kRetryExceeded);
  EXPECT_EQ(a_.AwaitStatus(), Status::kFlushed);
}

TEST_F(Lifetime, SendsBehindAFullNicDoNotTimeOutAfterContactHasComeBack) {
  constexpr uint64_t kMessages = 12;
  Connect();
  for (uint64_t id = 0; id < kMessages; ++id) {
    a_.PostMessage(id);
    cluster_.RunFor(milliseconds(1));
  }
  for (const bool contact : {false, true})
    cluster_.SetContact(a_.node().id(), b_.node().id(), contact);
  cluster_.RunFor(seconds(10));
  for (uint64_t id = 0; id < kMessages; ++id) {
    b_.PostReceive(b_.qp, id, {b_.region.Entry(0, Party::kBytes)});
    ASSERT_EQ(a_.AwaitStatus(), Status::kSuccess);
  }
}

TEST_F(Lifetime, AnIdleShardIsNeverPolled) {
  Connect();
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
  cluster_.RunFor(seconds(1));
  const uint64_t polls = a_.node().polls + b_.node().polls;
  cluster_.RunFor(seconds(3600));
  EXPECT_EQ(a_.node().polls + b_.node().polls, polls);
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
}

TEST_F(Lifetime, WhatTheNicRefusesLeavesNothingBehind) {
  const Usage usage = a_.Report().usage;
  const SharedMemory memory =
      NewMemory(abi::QpLayout(QpType::kRc, Program::kCapacity).size_bytes());
  for (const abi::Request& request : std::vector<abi::Request>{
           abi::CreatePd{PdHandle{50}}, abi::RegisterMemory{RegionHandle{50}, Program::kPd},
           abi::CreateQp{QpHandle{50}, Program::kPd, a_.cq.handle, a_.cq.handle, 0,
                         Program::kCapacity, QpType::kRc}}) {
    FakeNicOf(a_.node()).RefuseNextControl(ENOSPC);
    EXPECT_EQ(a_.Call(request, memory).error, ENOSPC);
    EXPECT_EQ(a_.Report().usage, usage);
  }
  Connect();
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
}

TEST_F(Lifetime, EventsWaitForRoomInTheirChannel) {
  constexpr ChannelHandle kChannel{7};
  a_.Call(abi::CreateChannel{kChannel});
  a_.cq = a_.CreateCq(16, kChannel);
  a_.qp = a_.CreateQp(a_.cq);
  Connect();
  a_.node().channel_capacity = 0;
  for (int i = 0; i < 3; ++i) {
    a_.cq.header().armed = abi::kArmedForAny;
    EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
  }
  a_.node().channel_capacity = 10;
  cluster_.RunFor(milliseconds(50));
  EXPECT_EQ(a_.node().Events(a_.context, kChannel).size(), 3);
  a_.Call(abi::DestroyQp{a_.qp.handle});
  EXPECT_EQ(a_.Call(abi::DestroyCq{a_.cq.handle}).completion_events, 3);
}

TEST_F(Lifetime, ACqDoesNotShrinkBelowTheCompletionsOfSendsPostedJustBefore) {
  std::array qps = {a_.CreateUdQp(), a_.CreateUdQp()};
  cluster_.RunFor(milliseconds(50));
  // Each fails for its key, and so completes.
  for (Program::Qp& qp : qps) a_.SendDatagram(qp, b_.address, {}, 0, {0, 1, VirtualKey{}});
  EXPECT_EQ(a_.Call(abi::ResizeCq{a_.cq.handle, 1}, NewMemory(65536)).error, EINVAL);
}

TEST(Limits, AContainerAtItsLimitIsRefusedAndItsNeighbourIsNot) {
  Cluster cluster(
      1, 1, FakeNics(1),
      {.registered_bytes = Party::kBytes + 1, .pds = 1, .channels = 0, .cqs = 1, .qps = 1});
  Party full(cluster, 0, 1);
  const SharedMemory memory = NewMemory(65536);
  for (const abi::Request& request : std::vector<abi::Request>{
           abi::CreatePd{PdHandle{50}}, abi::RegisterMemory{RegionHandle{50}, Program::kPd},
           abi::CreateChannel{ChannelHandle{50}}, abi::CreateCq{CqHandle{50}, 1},
           abi::CreateQp{QpHandle{50}, Program::kPd, full.cq.handle, full.cq.handle, 0,
                         Program::kCapacity, QpType::kRc}}) {
    EXPECT_EQ(full.Call(request, memory).error, ENOMEM) << request.index();
  }
  Party neighbour(cluster, 0, 2);
  full.ConnectTo(neighbour);
  neighbour.ConnectTo(full);
  EXPECT_EQ(full.WriteTo(neighbour.region), Status::kSuccess);
}

}  // namespace
}  // namespace freeflow::test
