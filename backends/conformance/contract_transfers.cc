// What a NIC does when all is well.
#include <algorithm>

#include "backends/conformance/contract.h"
#include "backends/conformance/pattern.h"

namespace freeflow::test {
namespace {

TEST_P(NicContract, SendGathersAndScatters) {
  Connect();
  constexpr uint32_t kLength = 1'000'003;
  std::vector<std::byte> message(kLength);
  FillPattern(message, 1);
  std::copy_n(message.begin(), 7, &a_.memory[2'000'000]);
  std::copy(message.begin() + 7, message.end(), &a_.memory[3]);
  PostReceive(b_, 5, {b_.Sge(2'000'001, 300'000), b_.Sge(1, 900'000)});
  Post(Request(9, Opcode::kSend, {a_.Sge(2'000'000, 7), a_.Sge(3, kLength - 7)}));

  EXPECT_EQ(Expect(a_, 9).opcode, CompletionOpcode::kSend);
  const nic::Completion received = Expect(b_, 5);
  EXPECT_EQ(received.opcode, CompletionOpcode::kReceive);
  EXPECT_EQ(received.length, kLength);
  EXPECT_EQ(received.flags, 0);
  Pages expected(kMemoryBytes);
  std::copy_n(message.begin(), 300'000, &expected[2'000'001]);
  std::copy(message.begin() + 300'000, message.end(), &expected[1]);
  EXPECT_TRUE(b_.memory == expected);
}

TEST_P(NicContract, WriteAndReadMoveExactlyTheirBytes) {
  Connect();
  for (const uint32_t length : {1U, 7U, 8U, 9U, 4096U, 262'144U, 262'145U, 1'048'579U}) {
    FillPattern(a_.Bytes(5, length), length);
    Post(Request(1, Opcode::kWrite, {a_.Sge(5, length)}));
    Post(Request(2, Opcode::kRead, {a_.Sge(1'500'000, length)}));
    EXPECT_EQ(Expect(a_, 1).opcode, CompletionOpcode::kWrite);
    EXPECT_EQ(Expect(a_, 2).length, length);
    EXPECT_TRUE(HasPattern(b_.Bytes(0, length), length));
    EXPECT_TRUE(HasPattern(a_.Bytes(1'500'000, length), length));
    EXPECT_EQ(b_.memory[length], std::byte{0});
    EXPECT_EQ(a_.memory[1'500'000 + length], std::byte{0});
  }
  EXPECT_TRUE(b_.completions.empty());
}

TEST_P(NicContract, AnyDistanceBetweenSourceAndTargetWorks) {
  Connect();
  for (uint32_t shift = 0; shift <= 70; ++shift) {
    const uint32_t length = 2000 + shift * 3;
    FillPattern(a_.Bytes(0, length), shift);
    nic::SendRequest request = Request(1, Opcode::kWrite, {a_.Sge(0, length)});
    request.remote_address += shift * 4097;
    Post(request);
    Expect(a_, 1);
    EXPECT_TRUE(HasPattern(b_.Bytes(shift * 4097, length), shift));
    EXPECT_EQ(b_.memory[shift * 4097 + length], std::byte{0});
  }
}

TEST_P(NicContract, ImmediateDataReachesTheReceiver) {
  Connect();
  for (const Opcode opcode : {Opcode::kSendWithImmediate, Opcode::kWriteWithImmediate}) {
    PostReceive(b_, 1, {b_.Sge(100, 16)});
    nic::SendRequest request = Request(2, opcode, {a_.Sge(0, 16)});
    request.immediate = 0xfeedf00d;
    request.flags |= send_flag::kSolicited;
    Post(request);
    const nic::Completion received = Expect(b_, 1);
    EXPECT_EQ(received.opcode, IsSend(opcode) ? CompletionOpcode::kReceive
                                              : CompletionOpcode::kReceiveWriteWithImmediate);
    EXPECT_EQ(received.immediate, 0xfeedf00d);
    EXPECT_EQ(received.flags, completion_flag::kWithImmediate);
    EXPECT_EQ(received.length, 16);
    EXPECT_TRUE(received.solicited);
  }
}

TEST_P(NicContract, InlineDataNeedsNoKey) {
  Connect();
  std::array<std::byte, 61> bytes{};
  FillPattern(bytes, 3);
  nic::SendRequest request = Request(1, Opcode::kWrite, {});
  request.flags |= send_flag::kInline;
  request.length = bytes.size();
  request.inline_bytes = bytes.data();
  Post(request);
  Expect(a_, 1);
  EXPECT_TRUE(HasPattern(b_.Bytes(0, bytes.size()), 3));
}

TEST_P(NicContract, EmptyMessagesNeedNoKeyOrBuffer) {
  Connect();
  PostReceive(b_, 7, {});
  for (const Opcode opcode : {Opcode::kWrite, Opcode::kRead, Opcode::kSend}) {
    nic::SendRequest request = Request(1, opcode, {});
    request.rkey = nic::kNoKey;
    Post(request);
    Expect(a_, 1);
  }
  EXPECT_EQ(Expect(b_, 7).length, 0);
}

TEST_P(NicContract, OnlySignalledSendsCompleteAndAllKeepTheirOrder) {
  Connect();
  std::vector<nic::SendRequest> batch;
  for (uint32_t id = 0; id < 40; ++id) {
    PostReceive(b_, id, {b_.Sge(0, kMemoryBytes)});
    batch.push_back(Request(id, Opcode::kSend, {a_.Sge(0, id % 7 == 0 ? 600'000 : id + 1)}));
    if (id % 10 != 9) batch.back().flags = 0;
  }
  a_.nic->PostSends(a_.qpn, batch);
  for (const nic::SendRequest& request : batch)
    EXPECT_EQ(Expect(b_, request.id).length, request.length);
  for (const uint32_t id : {9, 19, 29, 39}) Expect(a_, id);
  EXPECT_TRUE(StaysQuiet(a_));
}

TEST_P(NicContract, ASendWaitsForALateReceive) {
  Connect();
  Post(Request(1, Opcode::kSend, {a_.Sge(0, 8)}));
  EXPECT_TRUE(StaysQuiet(a_));
  PostReceive(b_, 2, {b_.Sge(0, 8)});
  Expect(b_, 2);
  Expect(a_, 1);
}

TEST_P(NicContract, ASendWaitsForAPeerThatConnectsWithinItsRetries) {
  a_.settings.timeout = 18;
  ConnectTo(a_, b_);
  Post(Request(1, Opcode::kWrite, {a_.Sge(0, 8)}));
  EXPECT_TRUE(StaysQuiet(a_));
  ConnectTo(b_, a_);
  Expect(a_, 1);
}

TEST_P(NicContract, ResetDiscardsWorkAndTheQpServesAgain) {
  Connect();
  Post(Request(1, Opcode::kSend, {a_.Sge(0, 8)}));
  PostReceive(a_, 2, {a_.Sge(0, 8)});
  for (const Side* side : {&a_, &b_}) {
    Move(*side, QpState::kReset);
    Move(*side, QpState::kInit);
  }
  Connect();
  PostReceive(b_, 3, {b_.Sge(0, 8)});
  Post(Request(4, Opcode::kSend, {a_.Sge(0, 5)}));
  Expect(a_, 4);
  EXPECT_EQ(Expect(b_, 3).length, 5);
}

}  // namespace
}  // namespace freeflow::test
