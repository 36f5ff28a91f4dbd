// What a migration takes along, and what makes a target refuse it.
#include <list>

#include "core/migration/checkpoint.h"
#include "tests/sim/scenario.h"
#include "tests/sim/simulated_migration.h"

namespace freeflow::test {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

// The last node's NIC is the odd one.
class Migrating : public testing::Test {
 protected:
  using AtTarget = std::function<void(Shard&, ContainerId)>;

  explicit Migrating(const std::function<void(nic::Capabilities&)>& change =
                         [](nic::Capabilities&) {})
      : cluster_(3, 1, [&](soft::Fabric& fabric, uint32_t port) {
          auto nic = std::make_unique<FakeNic>(fabric, port, port);
          if (port == 2) change(nic->changeable_capabilities());
          return nic;
        }) {
    a_.ConnectTo(b_);
    b_.ConnectTo(a_);
  }

  SimulatedMigration& Start(Program& program, uint32_t to, const AtTarget& at_target = nullptr) {
    return simulations_.emplace_back(cluster_, program, to, simulations_.size(), migration::Order{},
                                     at_target);
  }

  void ExpectRefusal(const std::string& cause, const AtTarget& at_target = nullptr) {
    SimulatedMigration& simulated = Start(b_, 2, at_target);
    EXPECT_FALSE(simulated.Finish());
    EXPECT_FALSE(simulated.has_stopped);
    EXPECT_NE(simulated.why.find(cause), std::string::npos) << simulated.why;
    EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
    cluster_.RunFor(seconds(1));
    EXPECT_EQ(FakeNicOf(cluster_.node(2)).live_objects(), 0);
  }

  Cluster cluster_;
  Party a_{cluster_, 0, 1};
  Party b_{cluster_, 1, 2};
  std::list<SimulatedMigration> simulations_;
};

TEST_F(Migrating, AContainerKeepsItsNumbersKeysReceivesAndCounters) {
  for (uint64_t id : {1, 2}) b_.PostReceive(b_.qp, id, {b_.region.Entry(0, Party::kBytes)});
  a_.PostMessage(1);
  EXPECT_EQ(a_.AwaitStatus(), Status::kSuccess);
  const Usage usage = b_.Report().usage;
  cluster_.RunFor(seconds(1));

  ASSERT_TRUE(Start(b_, 2).Finish());
  EXPECT_EQ(b_.Report().usage, usage);
  EXPECT_EQ(b_.Report().traffic.received_bytes, Party::kBytes);
  FillPattern(a_.region.Bytes(0, Party::kBytes), 2);
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
  EXPECT_TRUE(HasPattern(b_.region.Bytes(0, Party::kBytes), 2));
  a_.PostMessage(2);
  EXPECT_EQ(a_.AwaitStatus(), Status::kSuccess);
  EXPECT_EQ(b_.AwaitCompletion(b_.cq).request_id, 1) << "it was unread at the migration";
  EXPECT_EQ(b_.AwaitCompletion(b_.cq).request_id, 2);
  cluster_.RunFor(seconds(1));
  EXPECT_EQ(FakeNicOf(cluster_.node(1)).live_objects(), 0);
}

TEST_F(Migrating, MessagesThatWaitForAReceiveInBothDirectionsGoAlong) {
  a_.PostMessage(1);
  b_.PostMessage(2);
  cluster_.RunFor(milliseconds(50));
  ASSERT_TRUE(Start(a_, 2).Finish());
  cluster_.RunFor(seconds(100));
  for (Party* party : {&a_, &b_}) {
    EXPECT_FALSE(party->cq.Poll());
    party->PostReceive(party->qp, 0, {party->region.Entry(0, Party::kBytes)});
  }
  for (Party* party : {&a_, &a_, &b_, &b_}) EXPECT_EQ(party->AwaitStatus(), Status::kSuccess);
}

TEST_F(Migrating, AWaitingMessageOfThePeerIsSentAgainWithoutADoorbell) {
  a_.PostMessage(1);
  cluster_.RunFor(milliseconds(50));
  ASSERT_TRUE(Start(b_, 2).Finish());
  b_.PostReceive(b_.qp, 0, {b_.region.Entry(0, Party::kBytes)});
  EXPECT_EQ(a_.AwaitStatus(), Status::kSuccess);
}

TEST_F(Migrating, UcAndUdQpsAndMembershipsGoAlong) {
  const Gid group = Gid::FromIpv4(0xe0000101);
  Program::Qp sender = a_.CreateUdQp();
  Program::Qp member = b_.CreateUdQp();
  b_.Call(abi::JoinGroup{member.handle, group});
  a_.qp = a_.CreateQp(a_.cq, QpType::kUc);
  b_.qp = b_.CreateQp(b_.cq, QpType::kUc);
  a_.ConnectTo(b_);
  b_.ConnectTo(a_);
  b_.PostReceive(b_.qp, 0, {b_.region.Entry(0, Party::kBytes)});
  for (uint64_t id : {1, 2}) b_.PostReceive(member, id, {b_.region.Entry(0, 100)});

  ASSERT_TRUE(Start(b_, 2).Finish());
  a_.PostMessage(0);
  EXPECT_EQ(b_.AwaitCompletion(b_.cq).qpn, b_.qp.qpn);
  cluster_.RunFor(milliseconds(10));
  a_.SendDatagram(sender, b_.address, member.qpn, 0, a_.region.Entry(0, 8));
  EXPECT_EQ(b_.AwaitCompletion(b_.cq).request_id, 1);
  a_.SendDatagram(sender, group, VirtualQpn{0xffffff}, 0, a_.region.Entry(0, 8));
  EXPECT_EQ(b_.AwaitCompletion(b_.cq).request_id, 2);
}

TEST_F(Migrating, EventsThatHadNoRoomAndAResizedCqGoAlong) {
  constexpr ChannelHandle kEvents{7};
  a_.Call(abi::CreateChannel{kEvents});
  a_.cq = a_.CreateCq(1, kEvents);
  const SharedMemory larger = NewMemory(abi::CqLayout(64).size_bytes());
  a_.Call(abi::ResizeCq{a_.cq.handle, 64}, larger);
  a_.cq.ring.MoveTo(abi::CqLayout(64).EntrySlots(larger.data));
  a_.qp = a_.CreateQp(a_.cq);
  a_.ConnectTo(a_);
  a_.node().channel_capacity = 0;
  for (int i = 0; i < 3; ++i) {
    a_.cq.header().armed = abi::kArmedForAny;
    EXPECT_EQ(a_.WriteTo(a_.region), Status::kSuccess);
  }

  ASSERT_TRUE(Start(a_, 2).Finish());
  EXPECT_EQ(a_.WriteTo(a_.region), Status::kSuccess);
  EXPECT_EQ(a_.node().Events(a_.context, kEvents).size(), 3);
  a_.Call(abi::DestroyQp{a_.qp.handle});
  EXPECT_EQ(a_.Call(abi::DestroyCq{a_.cq.handle}).completion_events, 3);
}

TEST_F(Migrating, AFailedQpStaysFailedAndCanBeUsedAgain) {
  a_.SetState(a_.qp, QpState::kError);
  ASSERT_TRUE(Start(a_, 2).Finish());
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kFlushed);
  for (Party* party : {&a_, &b_}) party->SetState(party->qp, QpState::kReset);
  a_.ConnectTo(b_);
  b_.ConnectTo(a_);
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
}

TEST_F(Migrating, ADebtToARateLimitGoesAlong) {
  const AtTarget slow = [](Shard& shard, ContainerId id) {
    shard.Grant(id, {.terms = {.limit = {.bits = Party::kBytes * 8}}});
  };
  slow(a_.node().shard(), a_.container);
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
  const Time sent = cluster_.now();
  ASSERT_TRUE(Start(a_, 2, slow).Finish());
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
  EXPECT_GT(cluster_.now() - sent, milliseconds(950));
}

TEST_F(Migrating, APeerWhoseQpGoesDuringTheMoveIsNotWaitedForLong) {
  SimulatedMigration& simulated = Start(a_, 2);
  cluster_.RunUntil([&] { return !simulated.state.empty(); });
  b_.Call(abi::DestroyQp{b_.qp.handle});
  ASSERT_TRUE(simulated.Finish());
  const Time migrated = cluster_.now();
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kRetryExceeded);
  EXPECT_LT(cluster_.now() - migrated, seconds(1));
}

TEST_F(Migrating, AProgramThatEndsMeanwhileCallsItOffAndLeavesNothing) {
  SimulatedMigration& simulated = Start(b_, 2);
  cluster_.RunUntil([&] { return simulated.has_stopped; });
  b_.node().shard().CloseContext(b_.context, [] {});
  EXPECT_FALSE(simulated.Finish());
  cluster_.RunFor(seconds(1));
  for (uint32_t i : {1, 2}) EXPECT_EQ(FakeNicOf(cluster_.node(i)).live_objects(), 0);
  EXPECT_EQ(a_.WriteTo(b_.region), Status::kRetryExceeded);
}

TEST_F(Migrating, ATargetWithoutTheQuotaRefusesBeforeAnythingStops) {
  ExpectRefusal("the container would need 1 of the quota `qps`", [](Shard& shard, ContainerId id) {
    shard.Grant(id, {.quota = {{0, 9, 9, Quota::kNone}}});
  });
  const uint64_t bytes = b_.Report().memory_bytes;
  ExpectRefusal("its tenant would need " + std::to_string(bytes) + " of the quota `memory`",
                [&](Shard& shard, ContainerId) {
                  shard.Grant(b_.tenant, {.quota = {{9, 9, 9, Party::kBytes}}});
                  shard.SetHoldingsElsewhere(b_.tenant, {2, 2, 2, 2 * Party::kBytes});
                });
}

TEST_F(Migrating, ATenantAtItsQuotaCanMove) {
  EXPECT_TRUE(Start(b_, 2, [&](Shard& shard, ContainerId) {
                const Holdings all{2, 2, 2, b_.Report().memory_bytes};
                shard.Grant(b_.tenant, {.quota = {all}});
                shard.SetHoldingsElsewhere(b_.tenant, all);
              }).Finish());
}

TEST_F(Migrating, AFullNicRefusesBeforeAnythingStops) {
  FakeNicOf(cluster_.node(2)).RefuseNextControl(ENOMEM);
  ExpectRefusal("NIC is full");
}

struct Lack {
  const char* cause;
  void (*change)(nic::Capabilities&);
};

class MovingToALesserNic : public Migrating, public testing::WithParamInterface<Lack> {
 protected:
  MovingToALesserNic() : Migrating(GetParam().change) {}
};

TEST_P(MovingToALesserNic, IsRefusedBeforeAnythingStops) { ExpectRefusal(GetParam().cause); }

INSTANTIATE_TEST_SUITE_P(
    , MovingToALesserNic,
    testing::Values(
        Lack{"no atomics", [](nic::Capabilities& nic) { nic.has_atomics = false; }},
        Lack{"READs in flight", [](nic::Capabilities& nic) { nic.max_reads_in_flight = 1; }},
        Lack{"longer messages", [](nic::Capabilities& nic) { nic.max_message_bytes = 1024; }},
        Lack{"QP is larger", [](nic::Capabilities& nic) { nic.max_sges = 1; }},
        Lack{"max_mr_size", [](nic::Capabilities& nic) { nic.max_region_bytes = 1024; }}),
    [](const auto& info) { return std::to_string(info.index); });

TEST_F(Migrating, NoPartOfACheckpointPassesForOne) {
  SimulatedMigration& simulated = Start(b_, 2);
  ASSERT_TRUE(simulated.Finish());
  std::string bytes = simulated.state;
  EXPECT_EQ(Encode(checkpoint::Decode(bytes).value()), bytes);
  size_t passed = 0;
  for (size_t size = 0; size < bytes.size(); ++size)
    passed += checkpoint::Decode(bytes.substr(0, size)).has_value();
  EXPECT_EQ(passed, 1) << "only the whole without its tails, which is what 0.1.0 writes";
  ++bytes[4];
  EXPECT_EQ(checkpoint::Decode(bytes).error().message,
            "the checkpoint has format 2 and this router reads 1; upgrade the older router");
}

TEST(Checkpoint, ADurationThatWouldOverflowTheClockIsDamage) {
  const auto opens_with = [](int64_t debt_ns, int64_t waited_ns) {
    checkpoint::Checkpoint whole;
    checkpoint::Container& container = whole.containers.emplace_back();
    container.account.control_debt_ns = debt_ns;
    container.contexts.emplace_back().cm_ids.emplace_back().waited_ns = waited_ns;
    return checkpoint::Decode(Encode(whole)).has_value();
  };
  EXPECT_TRUE(opens_with(1000, 1000));
  for (const int64_t ns : {INT64_MIN, INT64_MAX}) {
    EXPECT_FALSE(opens_with(ns, 0));
    EXPECT_FALSE(opens_with(0, ns));
  }
}

// A later router must read what an earlier one hands over, so these never change in format 1.
TEST(Checkpoint, Format1KeepsItsLayout) {
  namespace cp = checkpoint;
  EXPECT_EQ((std::array{sizeof(cp::Region), sizeof(cp::Cq), sizeof(cp::Srq), sizeof(cp::Window),
                        sizeof(cp::Qp), sizeof(cp::Event), sizeof(cp::CmId), sizeof(cp::CmEvent)}),
            (std::array<size_t, 8>{40, 72, 72, 48, 200, 24, 360, 248}));
  std::string bytes(
      "FFCP\1\0\0\0"
      "\1\0\0\0"
      "\0\0\0\x80"
      "\1\0\0\0",
      20);
  bytes += std::string(16 + 8 + 64 + 184, '\0') + std::string(
                                                      "\1\0\0\0"
                                                      "\7\0\0\0\0\0\0\0",
                                                      12);
  bytes += std::string(16, '\0') +
           std::string(
               "\1\0\0\0"
               "\5\0\0\0",
               8) +
           std::string(40, '\0');
  const auto read = cp::Decode(bytes).value();
  EXPECT_EQ(read.features.message_bytes, 1U << 31);
  EXPECT_EQ(read.containers.at(0).contexts.at(0).identity.token, ContextId{7});
  EXPECT_EQ(read.containers.at(0).contexts.at(0).pds, std::vector{PdHandle{5}});
}

}  // namespace
}  // namespace freeflow::test
