// What a NIC refuses, and how it fails.
#include "backends/conformance/contract.h"
#include "backends/conformance/pattern.h"

namespace freeflow::test {
namespace {

TEST_P(NicContract, ARkeyWorksOnlyWithinItsBoundsRightsAndPd) {
  const PhysicalPd other_pd = Control(b_, nic::CreatePd{}).pd;
  const nic::ControlResult gone = Register(b_, b_.pd, access_flag::kAll);
  Control(b_, nic::DeregisterMemory{gone.lkey});
  const std::vector<std::pair<PhysicalKey, uint64_t>> attempts = {
      {nic::kNoKey, kAddress},
      {gone.rkey, kAddress},
      {Register(b_, other_pd, access_flag::kAll).rkey, kAddress},
      {Register(b_, b_.pd, access_flag::kLocalWrite | access_flag::kRemoteRead).rkey, kAddress},
      {b_.keys.rkey, kAddress - 1},
      {b_.keys.rkey, kAddress + kMemoryBytes - 15},
      {b_.keys.rkey, UINT64_MAX - 7}};
  FillPattern(a_.memory, 1);
  for (const auto& [key, address] : attempts) {
    Connect();
    nic::SendRequest request = Request(1, Opcode::kWrite, {a_.Sge(0, 16)});
    request.rkey = key;
    request.remote_address = address;
    Post(request);
    Expect(a_, 1, Status::kRemoteAccess);
    if (!rig_->IsSoftRoce()) {
      EXPECT_TRUE(RunUntil([&] { return !b_.failures.empty(); }));
      EXPECT_EQ(std::exchange(b_.failures, {}), std::vector{AsyncEvent::kQpAccessError});
    }
    for (const Side* side : {&a_, &b_}) {
      Move(*side, QpState::kReset);
      Move(*side, QpState::kInit);
    }
  }
  EXPECT_TRUE(b_.memory == Pages(kMemoryBytes));
}

TEST_P(NicContract, AQpWithoutTheRightRefusesRemoteAccess) {
  b_.settings.access = access_flag::kRemoteWrite;
  Connect();
  Post(Request(1, Opcode::kRead, {a_.Sge(0, 16)}));
  Expect(a_, 1, Status::kRemoteInvalidRequest);
}

TEST_P(NicContract, ABadLkeyFailsItsRequestAndFlushesTheRest) {
  Connect();
  nic::SendRequest unsignalled = Request(2, Opcode::kWrite, {{kAddress, 8, nic::kNoKey}});
  unsignalled.flags = 0;
  Post(Request(1, Opcode::kWrite, {a_.Sge(0, 8)}));
  Expect(a_, 1);
  a_.nic->PostSends(a_.qpn, std::array{unsignalled, Request(3, Opcode::kWrite, {a_.Sge(0, 8)})});
  Expect(a_, 2, Status::kLocalProtection, Status::kFlushed);
  Expect(a_, 3, Status::kFlushed);
  Post(Request(4, Opcode::kWrite, {a_.Sge(0, 8)}));
  Expect(a_, 4, Status::kFlushed);
}

TEST_P(NicContract, AShortReceiveFailsBothSides) {
  Connect();
  PostReceive(b_, 1, {b_.Sge(0, 15)});
  PostReceive(b_, 2, {b_.Sge(0, 16)});
  Post(Request(3, Opcode::kSend, {a_.Sge(0, 16)}));
  Expect(a_, 3, Status::kRemoteInvalidRequest, Status::kRemoteOperation);
  EXPECT_TRUE(IsReceive(Expect(b_, 1, Status::kLocalLength, Status::kLocalQpOperation).opcode));
  EXPECT_TRUE(IsReceive(Expect(b_, 2, Status::kFlushed).opcode));
}

TEST_P(NicContract, AReceiveWithABadKeyFailsOnlyWhenAMessageComes) {
  Connect();
  PostReceive(b_, 1, {{kAddress, 16, nic::kNoKey}});
  EXPECT_TRUE(StaysQuiet(b_));
  Post(Request(2, Opcode::kSend, {a_.Sge(0, 16)}));
  Expect(b_, 1, Status::kLocalProtection, Status::kLocalQpOperation);
  Expect(a_, 2, Status::kRemoteOperation);
}

TEST_P(NicContract, RnrRetriesRunOutAfterTheirTimers) {
  a_.settings.rnr_retry = 3;
  b_.settings.min_rnr_timer = 20;
  Connect();
  const Time start = now_;
  Post(Request(1, Opcode::kSend, {a_.Sge(0, 8)}));
  Expect(a_, 1, Status::kRnrRetryExceeded);
  EXPECT_GE(now_ - start, rig_->LeastWait(3 * RnrDelay(20)));
}

TEST_P(NicContract, APeerThatHasGoneGivesRetryExceededAfterTheRetryTime) {
  Connect();
  Control(b_, nic::DestroyQp{b_.qpn});
  const Time start = now_;
  Post(Request(1, Opcode::kWrite, {a_.Sge(0, 8)}));
  Expect(a_, 1, Status::kRetryExceeded);
  EXPECT_GE(now_ - start,
            rig_->LeastWait((a_.settings.retry_count + 1) * AckTimeout(a_.settings.timeout)));
}

TEST_P(NicContract, AQpTakesTrafficOnlyFromItsOwnPeer) {
  ConnectTo(a_, b_);
  ConnectTo(b_, b_);
  FillPattern(a_.memory, 1);
  Post(Request(1, Opcode::kWrite, {a_.Sge(0, 8)}));
  Expect(a_, 1, Status::kRetryExceeded);
  EXPECT_TRUE(b_.memory == Pages(kMemoryBytes));
}

TEST_P(NicContract, AMoveToErrorFlushesBothQueuesBeforeItIsDone) {
  Connect();
  Post(Request(1, Opcode::kSend, {a_.Sge(0, 8)}));
  PostReceive(a_, 2, {a_.Sge(0, 8)});
  Move(a_, QpState::kError);
  ASSERT_EQ(a_.completions.size(), 2);
  for (const nic::Completion& completion : a_.completions) {
    EXPECT_EQ(completion.status, Status::kFlushed);
    EXPECT_EQ(IsReceive(completion.opcode), completion.id == 2);
  }
}

TEST_P(NicContract, MemoryIsNotTouchedOnceItsDeregistrationIsDone) {
  Connect();
  FillPattern(b_.memory, 1);
  for (uint32_t id = 0; id < 32; ++id) Post(Request(id, Opcode::kRead, {a_.Sge(0, kMemoryBytes)}));
  Control(a_, nic::DeregisterMemory{a_.keys.lkey});
  FillPattern(a_.memory, 2);
  EXPECT_TRUE(RunUntil([&] { return a_.completions.size() == 32; }));
  EXPECT_TRUE(HasPattern(a_.memory, 2));
}

}  // namespace
}  // namespace freeflow::test
