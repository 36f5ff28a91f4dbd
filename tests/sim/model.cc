#include "tests/sim/model.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "backends/conformance/pattern.h"

namespace freeflow::test {
namespace {

// A slot is reused only after more requests than can be unchecked at once.
constexpr uint64_t kSlots = 64;
constexpr uint32_t kSlotBytes = 2048;
constexpr uint32_t kLongest = kSlotBytes - 8;
constexpr size_t kMostOutstanding = 16;

size_t Offset(uint64_t id) { return id % kSlots * kSlotBytes; }

std::span<std::byte> Slot(const Program::Region& region, uint64_t id) {
  return region.Bytes(Offset(id), kSlotBytes);
}

void Clear(std::span<std::byte> bytes) { std::ranges::fill(bytes, std::byte{0}); }

// The word that the request finds is PatternWord(id, 0). Every other comparison matches it.
abi::AtomicOperands OperandsOf(uint64_t id) { return {PatternWord(id, id % 2), id}; }

uint64_t WordAfter(Opcode opcode, uint64_t id) {
  const uint64_t before = PatternWord(id, 0);
  if (opcode == Opcode::kFetchAndAdd) return before + OperandsOf(id).compare_or_add;
  return id % 2 == 0 ? OperandsOf(id).swap : before;
}

bool HoldsOnly(std::span<std::byte> slot, uint64_t seed, uint32_t length) {
  return HasPattern(slot.first(length), seed) &&
         std::ranges::count(slot.subspan(length), std::byte{0}) == kSlotBytes - length;
}

}  // namespace

ModelConnection::End ModelConnection::MakeEnd(Program& program) {
  End end{program, program.CreateCq()};
  end.qp = program.CreateQp(end.cq);
  for (Program::Region* region : {&end.local, &end.remote, &end.received}) {
    *region = program.Register(kSlots * kSlotBytes);
  }
  return end;
}

ModelConnection::ModelConnection(Program& first, Program& second, std::mt19937_64& random,
                                 ModelCoverage& coverage)
    : random_(random), coverage_(coverage), ends_{MakeEnd(first), MakeEnd(second)} {
  Connect();
}

void ModelConnection::Connect() {
  for (End& end : ends_)
    end.program.Connect(end.qp, PeerOf(end).program.address, PeerOf(end).qp.qpn);
}

void ModelConnection::Act() {
  End& end = ends_[random_() % 2];
  const uint64_t choice = random_() % 100;
  if (choice < (broken_ ? 10 : 1)) {
    Recycle();
  } else if (choice < 12 && PeerOf(end).sends.empty()) {
    ReplaceRemoteRegion(end);
  } else {
    for (uint64_t burst = 1 + random_() % 4; burst > 0; --burst) {
      choice < 65 ? PostSend(end) : PostReceive(end);
    }
  }
}

void ModelConnection::ReplaceRemoteRegion(End& end) {
  stale_key_ = end.remote.key;
  EXPECT_EQ(end.program.Call(abi::DeregisterMemory{end.remote.handle}).error, 0);
  end.remote = end.program.Register(kSlots * kSlotBytes);
}

void ModelConnection::Recycle() {
  Finish();
  for (End& end : ends_) {
    if (random_() % 2 == 0) {
      EXPECT_EQ(end.program.SetState(end.qp, QpState::kReset), 0);
    } else {
      EXPECT_EQ(end.program.Call(abi::DestroyQp{end.qp.handle}).error, 0);
      end.qp = end.program.CreateQp(end.cq);
    }
    end.incoming.clear();
    end.failed = end.flushing = false;
  }
  broken_ = false;
  Connect();
}

void ModelConnection::Finish() {
  // An unsignalled request is known to be done only when a later one is.
  EXPECT_TRUE(ends_[0].program.await([&] {
    Check();
    for (End& end : ends_) {
      if (!end.flushing && end.receives.size() < end.incoming.size()) PostReceive(end);
      if (!end.sends.empty() && !end.sends.back().signalled) PostSend(end, /*last=*/true);
    }
    return testing::Test::HasFailure() || std::ranges::all_of(ends_, [&](const End& end) {
             return end.sends.empty() && (broken_ || end.incoming.empty());
           });
  })) << "a request never completed";
  broken_ = true;
  for (End& end : ends_) EXPECT_EQ(end.program.SetState(end.qp, QpState::kError), 0);
  Check();
  for (const End& end : ends_) EXPECT_TRUE(end.receives.empty()) << "a receive was not flushed";
}

std::vector<abi::Sge> ModelConnection::Split(const Program::Region& region, uint64_t id,
                                             uint32_t length) {
  std::vector<abi::Sge> list;
  uint32_t done = 0;
  for (uint64_t cuts = random_() % Program::kCapacity.send_sges; cuts > 0; --cuts) {
    list.push_back(region.Entry(Offset(id) + done, random_() % (length - done + 1)));
    done += list.back().length;
  }
  list.push_back(region.Entry(Offset(id) + done, length - done));
  return list;
}

void ModelConnection::PostSend(End& end, bool last) {
  End& peer = PeerOf(end);
  if (end.qp.sends.Reserve() == nullptr ||
      (!last && std::max(end.sends.size(), peer.incoming.size()) >= kMostOutstanding)) {
    return;
  }
  Request request{
      .id = end.next_send++,
      .opcode = Opcode{static_cast<uint8_t>(random_() % 7)},
      .length = static_cast<uint32_t>(random_() % (random_() % 2 == 0 ? 65 : kLongest + 1)),
      .signalled = last || random_() % 3 != 0};
  const bool read = Fetches(request.opcode);
  if (IsAtomic(request.opcode)) request.length = kAtomicBytes;
  Clear(Slot(end.local, request.id));
  Clear(Slot(peer.remote, request.id));
  FillPattern(Slot(read ? peer.remote : end.local, request.id).first(request.length), request.id);

  abi::SendWqe entry{.opcode = request.opcode,
                     .flags = request.signalled ? send_flag::kSignalled : uint8_t{0},
                     .request_id = request.id,
                     .remote_address = peer.remote.address + Offset(request.id),
                     .rkey = peer.remote.key,
                     .immediate = static_cast<uint32_t>(~request.id)};
  std::vector<abi::Sge> list = Split(end.local, request.id, request.length);
  if (!broken_ && request.length != 0 && random_() % 150 == 0) {
    broken_ = true;
    request.planted = IsSend(request.opcode) ? Status::kLocalProtection : Status::kRemoteAccess;
    entry.rkey = stale_key_;
    if (IsSend(request.opcode)) list = {{list[0].address, request.length, stale_key_}};
  }

  if (!read && request.planted == Status::kSuccess &&
      request.length <= Program::kCapacity.inline_bytes && random_() % 2 == 0) {
    entry.flags |= send_flag::kInline;
    entry.count = request.length;
    end.program.PostSend(end.qp, entry, Slot(end.local, request.id).first(request.length));
    Clear(Slot(end.local, request.id));
  } else if (IsAtomic(request.opcode)) {
    const abi::AtomicOperands operands = OperandsOf(request.id);
    std::vector<std::byte> payload(sizeof operands + list.size() * sizeof list[0]);
    std::memcpy(payload.data(), &operands, sizeof operands);
    std::memcpy(&payload[sizeof operands], list.data(), list.size() * sizeof list[0]);
    entry.count = list.size();
    end.program.PostSend(end.qp, entry, payload);
  } else {
    end.program.PostSend(end.qp, entry, list);
  }
  end.sends.push_back(request);
  if (ConsumesReceive(request.opcode)) peer.incoming.push_back(request);
}

void ModelConnection::PostReceive(End& end) {
  if (end.receives.size() >= kMostOutstanding) return;
  const uint64_t id = end.next_receive++;
  Clear(Slot(end.received, id));
  EXPECT_TRUE(end.program.PostReceive(end.qp, id, Split(end.received, id, kLongest)));
  end.receives.push_back(id);
}

uint64_t ModelConnection::Check() {
  uint64_t count = 0;
  for (End& end : ends_) {
    for (; const std::optional<abi::WorkCompletion> completion = end.cq.Poll(); ++count) {
      EXPECT_EQ(completion->qpn, end.qp.qpn);
      IsReceive(static_cast<CompletionOpcode>(completion->opcode)) ? CheckReceive(end, *completion)
                                                                   : CheckSend(end, *completion);
    }
  }
  return count;
}

void ModelConnection::CheckData(End& end, const Request& request) {
  EXPECT_EQ(request.planted, Status::kSuccess);
  EXPECT_FALSE(end.failed) << "a request succeeded after one had failed";
  if (IsSend(request.opcode)) return;
  if (IsAtomic(request.opcode)) {
    uint64_t word = 0;
    std::memcpy(&word, Slot(PeerOf(end).remote, request.id).data(), sizeof word);
    EXPECT_EQ(word, WordAfter(request.opcode, request.id));
  }
  const Program::Region& target = Fetches(request.opcode) ? end.local : PeerOf(end).remote;
  EXPECT_TRUE(HoldsOnly(Slot(target, request.id), request.id, request.length))
      << "request " << request.id;
}

void ModelConnection::CheckSend(End& end, const abi::WorkCompletion& completion) {
  for (; !end.sends.empty() && end.sends.front().id != completion.request_id;
       end.sends.pop_front()) {
    EXPECT_FALSE(end.sends.front().signalled)
        << "request " << end.sends.front().id << " was skipped";
    CheckData(end, end.sends.front());
  }
  ASSERT_FALSE(end.sends.empty()) << "request " << completion.request_id << " completed twice";
  const Request request = end.sends.front();
  end.sends.pop_front();
  const auto status = static_cast<Status>(completion.status);
  ++coverage_[status];
  if (status == Status::kSuccess) {
    EXPECT_TRUE(request.signalled);
    EXPECT_EQ(completion.opcode, Raw(CompletionOpcodeOf(request.opcode)));
    CheckData(end, request);
    return;
  }
  const bool planter =
      request.planted != Status::kSuccess || std::ranges::any_of(end.sends, [](const Request& r) {
        return r.planted != Status::kSuccess;
      });
  if (std::exchange(end.failed, true)) {
    EXPECT_EQ(status, Status::kFlushed);
  } else if (planter) {
    EXPECT_EQ(status, request.planted);
  } else {
    // The peer's fault has failed this QP, or silenced the peer's.
    EXPECT_TRUE(broken_ && (status == Status::kFlushed || status == Status::kRetryExceeded))
        << int{Raw(status)};
  }
}

void ModelConnection::CheckReceive(End& end, const abi::WorkCompletion& completion) {
  ASSERT_FALSE(end.receives.empty()) << "a receive completed twice";
  EXPECT_EQ(completion.request_id, end.receives.front());
  end.receives.pop_front();
  if (completion.status != Raw(Status::kSuccess)) {
    end.flushing = true;
    EXPECT_TRUE(broken_ && completion.status == Raw(Status::kFlushed)) << completion.status;
    return;
  }
  ASSERT_FALSE(end.incoming.empty()) << "a message came that nobody sent";
  const Request request = end.incoming.front();
  end.incoming.pop_front();
  EXPECT_EQ(request.planted, Status::kSuccess);
  EXPECT_EQ(completion.length, request.length);
  EXPECT_EQ(completion.immediate,
            HasImmediate(request.opcode) ? static_cast<uint32_t>(~request.id) : 0);
  EXPECT_TRUE(HoldsOnly(Slot(end.received, completion.request_id), request.id,
                        IsSend(request.opcode) ? request.length : 0));
}

}  // namespace freeflow::test
