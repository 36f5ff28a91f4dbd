// Atomics, UC, shared receives, windows and datagrams.
#include <cstring>

#include "backends/conformance/contract.h"
#include "backends/conformance/pattern.h"

namespace freeflow::test {
namespace {

uint64_t WordOf(const Pages& memory) {
  uint64_t word = 0;
  std::memcpy(&word, memory.data(), sizeof word);
  return word;
}

TEST_P(NicContract, AtomicsReturnTheOldValue) {
  Connect();
  const auto apply = [&](Opcode opcode, uint64_t operand, uint64_t swap) {
    nic::SendRequest request = Request(1, opcode, {a_.Sge(0, kAtomicBytes)});
    request.compare_or_add = operand;
    request.swap = swap;
    Post(request);
    EXPECT_EQ(Expect(a_, 1).opcode, CompletionOpcodeOf(opcode));
    return WordOf(a_.memory);
  };
  EXPECT_EQ(apply(Opcode::kFetchAndAdd, 5, 0), 0);
  EXPECT_EQ(apply(Opcode::kCompareAndSwap, 4, 9), 5);
  EXPECT_EQ(apply(Opcode::kCompareAndSwap, 5, 1ULL << 40), 5);
  EXPECT_EQ(WordOf(b_.memory), 1ULL << 40);
}

TEST_P(NicContract, AMisalignedAtomicFailsAndTheRestIsFlushed) {
  Connect();
  nic::SendRequest request = Request(2, Opcode::kFetchAndAdd, {a_.Sge(0, kAtomicBytes)});
  request.remote_address += 4;
  request.compare_or_add = 1;
  a_.nic->PostSends(
      a_.qpn, std::array{Request(1, Opcode::kWrite, {}), request, Request(3, Opcode::kWrite, {})});
  Expect(a_, 1);
  Expect(a_, 2, Status::kRemoteInvalidRequest);
  Expect(a_, 3, Status::kFlushed);
  EXPECT_EQ(WordOf(b_.memory), 0);
}

TEST_P(NicContract, UcDropsWhatItCannotDeliverAndGoesOn) {
  for (Side* side : {&a_, &b_}) CreateQp(*side, QpType::kUc);
  Connect();
  nic::SendRequest stray = Request(2, Opcode::kWrite, {a_.Sge(0, 8)});
  stray.rkey = nic::kNoKey;
  Post(Request(1, Opcode::kSend, {a_.Sge(0, 8)}));
  Post(stray);
  Expect(a_, 1);
  Expect(a_, 2);
  EXPECT_TRUE(StaysQuiet(b_));
  PostReceive(b_, 3, {b_.Sge(0, 9000)});
  FillPattern(a_.Bytes(0, 9000), 1);
  Post(Request(4, Opcode::kSend, {a_.Sge(0, 9000)}));
  EXPECT_EQ(Expect(b_, 3).length, 9000);
  EXPECT_TRUE(HasPattern(b_.Bytes(0, 9000), 1));
}

TEST_P(NicContract, SharedReceivesGoInOrderAndOutliveTheirQps) {
  const PhysicalSrq srq = Control(b_, nic::CreateSrq{b_.pd, 8, 1}).srq;
  for (uint32_t id = 0; id < 3; ++id) {
    const nic::Sge sge = b_.Sge(id * 8, 8);
    b_.nic->PostSharedReceives(srq, std::array{nic::ReceiveRequest{id, 1, &sge}});
  }
  for (uint32_t id = 0; id < 3; ++id) {
    CreateQp(a_);
    CreateQp(b_, QpType::kRc, srq);
    Connect();
    FillPattern(a_.Bytes(0, 8), id);
    Post(Request(9, Opcode::kSend, {a_.Sge(0, 8)}));
    Expect(a_, 9);
    Expect(b_, id);
    EXPECT_TRUE(HasPattern(b_.Bytes(id * 8, 8), id));
    Move(b_, QpState::kError);
    EXPECT_TRUE(b_.completions.empty());
  }
}

TEST_P(NicContract, AWindowWorksFromItsBindToItsInvalidation) {
  Connect();
  const PhysicalKey stem = Control(b_, nic::CreateWindow{b_.pd, WindowType::kType2}).rkey;
  for (const uint32_t tag : {7, 8}) {
    const PhysicalKey key = WithTagOf(stem, PhysicalKey{tag});
    nic::SendRequest bind = Request(1, Opcode::kBindWindow, {});
    bind.rkey = key;
    bind.window_bytes = 64;
    bind.window_region = b_.keys.lkey;
    bind.window_access = access_flag::kRemoteWrite;
    b_.nic->PostSends(b_.qpn, std::span(&bind, 1));
    EXPECT_EQ(Expect(b_, 1).opcode, CompletionOpcode::kBindWindow);
    FillPattern(a_.Bytes(0, 64), tag);
    nic::SendRequest write = Request(2, Opcode::kWrite, {a_.Sge(0, 64)});
    nic::SendRequest send = Request(3, Opcode::kSendWithInvalidate, {});
    write.rkey = send.rkey = key;
    PostReceive(b_, 4, {});
    a_.nic->PostSends(a_.qpn, std::array{write, send});
    EXPECT_EQ(Expect(b_, 4).immediate, Raw(key));
    EXPECT_TRUE(HasPattern(b_.Bytes(0, 64), tag));
    Expect(a_, 2);
    Expect(a_, 3);
    if (tag == 7) continue;
    Post(write);
    Expect(a_, 2, Status::kRemoteAccess);
  }
}

TEST_P(NicContract, DatagramsOfAnySizeComeWholeWithTheirTrueSource) {
  for (const size_t size : {size_t{1}, size_t{1000}, size_t{1025}, nic::kMaxDatagramBytes}) {
    std::vector<std::byte> datagram(size);
    FillPattern(datagram, size);
    a_.nic->PostDatagram(b_.nic->capabilities().address, datagram);
    ASSERT_TRUE(RunUntil([&] { return !datagrams_.empty(); }));
    EXPECT_EQ(std::exchange(datagrams_, {}),
              (std::vector{std::pair(a_.nic->capabilities().address, datagram)}));
  }
}

}  // namespace
}  // namespace freeflow::test
