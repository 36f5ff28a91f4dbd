// Whatever a program writes to its rings harms nobody else.
#include "tests/sim/scenario.h"

namespace freeflow::test {
namespace {

using HostileRing = Scenario;

TEST_F(HostileRing, EachKindOfBadEntryFailsItsOwnQpWithItsOwnStatus) {
  struct Case {
    abi::SendWqe entry;
    abi::Sge first;
    Status status;
  };
  const Program::Region read_only = a_.Register(8, 0);
  const abi::Sge good = a_.region.Entry(0, 8);
  const std::vector<Case> cases = {
      {{.opcode = Opcode{200}, .count = 1}, good, Status::kLocalQpOperation},
      {{.opcode = Opcode::kSend, .count = UINT16_MAX}, good, Status::kLocalQpOperation},
      {{.opcode = Opcode::kSend, .flags = send_flag::kInline, .count = 65},
       good,
       Status::kLocalQpOperation},
      {{.opcode = Opcode::kRead, .flags = send_flag::kInline, .count = 8},
       good,
       Status::kLocalQpOperation},
      {{.opcode = Opcode::kSend, .count = 1},
       {good.address, 8, b_.region.key},
       Status::kLocalProtection},
      {{.opcode = Opcode::kSend, .count = 1},
       {good.address - 1, 8, good.key},
       Status::kLocalProtection},
      {{.opcode = Opcode::kSend, .count = 1},
       a_.region.Entry(1, Party::kBytes),
       Status::kLocalProtection},
      {{.opcode = Opcode::kSend, .count = 1},
       {UINT64_MAX, UINT32_MAX, good.key},
       Status::kLocalProtection},
      {{.opcode = Opcode::kRead, .count = 1}, read_only.Entry(0, 8), Status::kLocalProtection}};
  b_.ConnectTo(a_);
  for (const Case& bad : cases) {
    a_.SetState(a_.qp, QpState::kReset);
    a_.ConnectTo(b_);
    a_.PostSend(a_.qp, bad.entry, std::as_bytes(std::span(&bad.first, 1)));
    a_.PostMessage(2);
    EXPECT_EQ(a_.AwaitStatus(), bad.status) << "case " << &bad - cases.data();
    EXPECT_EQ(a_.AwaitStatus(), Status::kFlushed);
  }
  EXPECT_TRUE(b_.Untouched());
  EXPECT_EQ(b_.Call(abi::QueryQp{b_.qp.handle}).attributes.state, QpState::kReadyToSend);
  EXPECT_EQ(a_.Report().traffic.requests, 0) << "none reached the NIC";
}

TEST_F(HostileRing, RandomBytesInEveryRingLeaveANeighbourUndisturbed) {
  Connect();
  std::mt19937_64 random(1);
  for (uint32_t round = 0; round < 100; ++round) {
    Party hostile(cluster_, 0, 10 + round);
    hostile.ConnectTo(hostile);
    for (uint32_t i = 0; i < 8; ++i) {
      FillPattern({hostile.qp.memory.data, hostile.qp.memory.size}, random());
      FillPattern({hostile.cq.memory.data, hostile.cq.memory.size}, random());
      FillPattern(std::as_writable_bytes(std::span(&hostile.page(), 1)), random());
      // Valid sequence numbers and likely fields, so that the router looks further.
      for (uint32_t index = 0; index < Program::kCapacity.sends; ++index) {
        auto& send = hostile.qp.sends.slots().At<abi::SendWqe>(index);
        auto& receive = hostile.qp.receives.slots().At<abi::ReceiveWqe>(index);
        send.sequence = receive.sequence = index + 1;
        send.opcode = Opcode{static_cast<uint8_t>(random() % 6)};
        send.count = random() % 3;
        receive.count %= 5;
      }
      abi::MarkDoorbell(hostile.page(), abi::DoorbellOf(hostile.qp.handle));
      hostile.RingDoorbell();
      ASSERT_EQ(a_.WriteTo(b_.region), Status::kSuccess);
    }
    hostile.node().shard().RemoveContainer(hostile.container);
  }
  cluster_.RunFor(std::chrono::seconds(1));
  EXPECT_TRUE(Arrived());
  EXPECT_EQ(FakeNicOf(a_.node()).live_objects(), 3);
}

}  // namespace
}  // namespace freeflow::test
