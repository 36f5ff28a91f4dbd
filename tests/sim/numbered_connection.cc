#include "tests/sim/numbered_connection.h"

#include <gtest/gtest.h>

#include <cstring>

namespace freeflow::test {
namespace {

// An end's memory: two words for the peer, a slot for each request, then one for each receive.
constexpr size_t kCounterAt = 0;
constexpr size_t kWrittenAt = 8;
constexpr size_t kLongMessageBytes = 70'000;
constexpr uint32_t kLedgerDepth = Program::kCapacity.sends;

size_t SendSlot(uint64_t id) { return 16 + id % kLedgerDepth * 8; }
size_t ReceiveSlot(uint64_t id) { return SendSlot(0) + (kLedgerDepth + id % kLedgerDepth) * 8; }
constexpr size_t kPaddingAt = 16 + 2 * kLedgerDepth * 8;

uint64_t& WordAt(const Program::Region& region, size_t offset) {
  return *reinterpret_cast<uint64_t*>(region.memory.data + offset);
}

}  // namespace

NumberedConnection::NumberedConnection(Program& first, Program& second, bool shares_receives,
                                       std::mt19937_64& random)
    : random_(random), shares_receives_(shares_receives), ends_{MakeEnd(first), MakeEnd(second)} {
  for (End& end : ends_)
    end.program.Connect(end.qp, PeerOf(end).program.address, PeerOf(end).qp.qpn);
  for (End& end : ends_) BindWindow(end);
  // A key that has never been used needs contact with the peer's node, with or without a migration.
  for (End& end : ends_) {
    for (const VirtualKey key : {PeerOf(end).window, PeerOf(end).memory.key}) {
      end.program.PostSend(end.qp,
                           {0, Opcode::kWrite, send_flag::kSignalled, 0, 0,
                            PeerOf(end).memory.address + kWrittenAt, key},
                           {end.memory.Entry(kPaddingAt, 8)});
      EXPECT_EQ(end.program.AwaitCompletion(end.cq).status, 0);
    }
  }
}

NumberedConnection::End NumberedConnection::MakeEnd(Program& program) {
  End end{program,
          program.Register(kPaddingAt + kLongMessageBytes,
                           access_flag::kAll | access_flag::kBindWindow),
          program.CreateCq()};
  SrqHandle srq = abi::kNoSrq;
  if (shares_receives_) {
    const abi::SrqLayout layout(kLedgerDepth, 2);
    srq = SrqHandle{Raw(end.cq.handle)};
    end.shared.memory = NewMemory(layout.size_bytes());
    end.shared.receives = {layout.EntrySlots(end.shared.memory.data),
                           end.shared.header().receives_retired};
    end.shared.handle = QpHandle{abi::DoorbellOf(srq)};
    EXPECT_EQ(program.Call(abi::CreateSrq{srq, Program::kPd, 0, kLedgerDepth, 2}, end.shared.memory)
                  .error,
              0);
  }
  end.qp = program.CreateQp(end.cq, QpType::kRc, srq);
  return end;
}

void NumberedConnection::BindWindow(End& end) {
  const WindowType type = random_() % 2 == 0 ? WindowType::kType1 : WindowType::kType2;
  const VirtualKey key =
      end.program.Call(abi::CreateWindow{WindowHandle{Raw(end.qp.handle)}, Program::kPd, type}).key;
  end.window = WithTagOf(key, VirtualKey{Raw(key) + 1});
  const abi::BindOperands bind{8, end.memory.key, access_flag::kRemoteWrite};
  end.program.PostSend(end.qp,
                       {.opcode = Opcode::kBindWindow,
                        .flags = send_flag::kSignalled,
                        .remote_address = end.memory.address + kWrittenAt,
                        .rkey = end.window},
                       std::as_bytes(std::span(&bind, 1)));
  EXPECT_EQ(end.program.AwaitCompletion(end.cq).status, 0);
}

void NumberedConnection::Act() {
  End& end = ends_[random_() % 2];
  for (uint64_t count = random_() % 4; count > 0; --count) PostSend(end, false);
  if (random_() % 3 != 0) PostReceive(end);
  for (End& each : ends_) Check(each);
}

void NumberedConnection::PostSend(End& end, bool last) {
  if (end.sent.size() + (last ? 0 : 1) >= kLedgerDepth) return;
  const End& peer = PeerOf(end);
  const uint64_t id = end.next_id++;
  const bool signalled = last || id % 4 == 0 || random_() % 3 == 0;
  abi::SendWqe entry{.flags = signalled ? send_flag::kSignalled : uint8_t{0},
                     .request_id = id,
                     .remote_address = peer.memory.address + kCounterAt,
                     .rkey = peer.memory.key};
  std::vector list = {end.memory.Entry(SendSlot(id), 8)};
  uint64_t& word = WordAt(end.memory, SendSlot(id));
  Sent& sent = end.sent.emplace_back(Sent{id, signalled});
  const uint64_t kind = random_() % 8;
  if (kind == 0) {
    const struct {
      abi::AtomicOperands operands;
      abi::Sge result;
    } payload{{1}, list[0]};
    entry.opcode = Opcode::kFetchAndAdd;
    entry.count = 1;
    sent.fetches = end.adds++;
    ASSERT_TRUE(end.program.PostSend(end.qp, entry, std::as_bytes(std::span(&payload, 1))));
    return;
  }
  if (kind == 1) {
    entry.opcode = Opcode::kRead;
    sent.fetches = end.adds;
  } else if (kind <= 3) {
    entry = {0, Opcode::kWrite, entry.flags, 0, id, peer.memory.address + kWrittenAt, peer.window};
    word = ++end.writes;
  } else {
    entry.opcode = kind == 4 ? Opcode::kWriteWithImmediate : Opcode::kSendWithImmediate;
    word = entry.immediate = end.messages++;
    if (kind == 4) entry.remote_address = peer.memory.address + kPaddingAt;
    if (random_() % 16 == 0 && kind != 4)
      list.push_back(end.memory.Entry(kPaddingAt, kLongMessageBytes));
  }
  ASSERT_TRUE(end.program.PostSend(end.qp, entry, list));
}

void NumberedConnection::PostReceive(End& end) const {
  if (end.receives - end.received == kLedgerDepth) return;
  const uint64_t id = end.receives++;
  ASSERT_TRUE(end.program.PostReceive(
      shares_receives_ ? end.shared : end.qp, id,
      {end.memory.Entry(ReceiveSlot(id), 8), end.memory.Entry(kPaddingAt, kLongMessageBytes)}));
}

void NumberedConnection::CheckSend(End& end, const abi::WorkCompletion& completion) {
  for (;; end.sent.pop_front()) {
    ASSERT_FALSE(end.sent.empty()) << "request " << completion.request_id << " completed twice";
    const Sent& sent = end.sent.front();
    const bool is_it = sent.id == completion.request_id;
    ASSERT_TRUE(is_it || !sent.signalled) << "request " << sent.id << " never completed";
    if (sent.fetches && completion.status == 0) {
      ASSERT_EQ(WordAt(end.memory, SendSlot(sent.id)), *sent.fetches);
    }
    if (is_it) break;
  }
  end.sent.pop_front();
}

void NumberedConnection::Check(End& end) {
  while (const std::optional<abi::WorkCompletion> completion = end.cq.Poll()) {
    ASSERT_TRUE(completion->status == 0 || may_fail) << "status " << completion->status;
    failed_ = failed_ || completion->status != 0;
    if (completion->opcode < Raw(CompletionOpcode::kReceive)) {
      CheckSend(end, *completion);
      continue;
    }
    const uint32_t number = end.received++;
    ASSERT_EQ(completion->request_id, number);
    if (completion->status != 0) continue;
    ASSERT_EQ(completion->immediate, number) << "a message came twice, or out of order";
    if (completion->opcode == Raw(CompletionOpcode::kReceive)) {
      ASSERT_EQ(WordAt(end.memory, ReceiveSlot(number)), number);
    }
  }
  ASSERT_LE(WordAt(end.memory, kCounterAt), PeerOf(end).adds);
  const uint64_t written = WordAt(end.memory, kWrittenAt);
  ASSERT_GE(written, std::exchange(end.last_written, written)) << "a WRITE was repeated late";
}

bool NumberedConnection::Await(Cluster& cluster, const std::function<bool(End&)>& is_done) {
  return cluster.RunUntil(
      [&] {
        for (End& end : ends_) {
          Check(end);
          if (!failed_) PostReceive(end);
        }
        return testing::Test::HasFailure() || failed_ || std::ranges::all_of(ends_, is_done);
      },
      std::chrono::minutes(2));
}

void NumberedConnection::Finish(Cluster& cluster) {
  // With no further send first, which would wake a QP that has been forgotten.
  ASSERT_TRUE(Await(cluster, [&](End& end) { return end.received == PeerOf(end).messages; }))
      << "a message never came";
  for (End& end : ends_) PostSend(end, true);
  const bool done = Await(
      cluster, [&](End& end) { return end.sent.empty() && end.received == PeerOf(end).messages; });
  ASSERT_TRUE(done) << "the connection hangs";
  if (failed_) return;
  for (End& end : ends_) {
    EXPECT_EQ(WordAt(end.memory, kCounterAt), PeerOf(end).adds);
    EXPECT_EQ(WordAt(end.memory, kWrittenAt), PeerOf(end).writes);
  }
}

}  // namespace freeflow::test
