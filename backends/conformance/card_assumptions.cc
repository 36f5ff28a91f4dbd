#include "backends/conformance/card_assumptions.h"

#include <algorithm>
#include <atomic>

#include "backends/conformance/pattern.h"

namespace freeflow::test {
namespace {

// For those that a race would break.
constexpr uint32_t kRounds = 50;
constexpr uint32_t kLongMessage = 256 * 1024;

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(CardAssumption);

TEST_P(CardAssumption, AFenceHoldsAWriteUntilTheReadBeforeItHasLanded) {
  Connect();
  for (uint32_t round = 1; round <= kRounds && !HasFailure(); ++round) {
    FillPattern(b_.Bytes(0, kLongMessage), round);
    nic::SendRequest write = Request(2, Opcode::kWrite, {a_.Sge(0, kLongMessage)});
    write.flags |= send_flag::kFence;
    write.remote_address += kLongMessage;
    a_.nic->PostSends(a_.qpn,
                      std::array{Request(1, Opcode::kRead, {a_.Sge(0, kLongMessage)}), write});
    Expect(a_, 1);
    Expect(a_, 2);
    EXPECT_TRUE(HasPattern(b_.Bytes(kLongMessage, kLongMessage), round));
  }
}

TEST_P(CardAssumption, TheLastByteOfAWriteLandsLast) {
  Connect();
  const std::span<std::byte> target = b_.Bytes(0, kLongMessage);
  for (uint32_t round = 1; round <= kRounds && !HasFailure(); ++round) {
    const auto value = static_cast<std::byte>(round);
    std::ranges::fill(a_.Bytes(0, kLongMessage), value);
    Post(Request(1, Opcode::kWrite, {a_.Sge(0, kLongMessage)}));
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
    while (std::atomic_ref(target.back()).load() != value &&
           std::chrono::steady_clock::now() < deadline)
      a_.nic->Poll(now_);
    EXPECT_EQ(std::ranges::count(target, value), kLongMessage);
    Expect(a_, 1);
  }
}

// The router posts a request with that key where a program's own key is bad.
TEST_P(CardAssumption, KeyZeroIsNeverValid) {
  Connect();
  nic::SendRequest read = Request(1, Opcode::kRead, {a_.Sge(0, 8)});
  read.rkey = nic::kNoKey;
  read.remote_address = 0;
  Post(read);
  Expect(a_, 1, Status::kRemoteAccess);
  CreateQp(a_);
  CreateQp(b_);
  Connect();
  Post(Request(2, Opcode::kWrite, {{0, 8, nic::kNoKey}}));
  Expect(a_, 2, Status::kLocalProtection, Status::kFlushed);
}

// The router tells by that completion that the unsignalled requests before it are over.
TEST_P(CardAssumption, AFlushEndsWithTheLastSignalledRequest) {
  Connect();
  std::vector<nic::SendRequest> waiting;
  for (uint32_t id = 1; id <= 8; ++id)
    waiting.emplace_back(Request(id, Opcode::kSend, {a_.Sge(0, 8)})).flags = 0;
  waiting.back().flags = send_flag::kSignalled;
  a_.nic->PostSends(a_.qpn, waiting);
  Move(a_, QpState::kError);
  ASSERT_FALSE(a_.completions.empty());
  EXPECT_EQ(a_.completions.back().id, 8);
  EXPECT_EQ(a_.completions.back().status, Status::kFlushed);
}

// The timer that it has at first would hold the message for 655 ms.
TEST_P(CardAssumption, AConnectedQpTakesAShorterRnrTimer) {
  b_.settings.min_rnr_timer = 0;
  Connect();
  b_.settings.min_rnr_timer = 1;
  Move(b_, QpState::kReadyToSend);
  Post(Request(1, Opcode::kSend, {a_.Sge(0, 8)}));
  RunUntil([] { return false; }, std::chrono::milliseconds(20));
  PostReceive(b_, 2, {b_.Sge(0, 8)});
  EXPECT_TRUE(RunUntil([&] { return !a_.completions.empty(); }, std::chrono::milliseconds(500)));
}

// A message that is wrongly taken for unsolicited leaves its program asleep.
TEST_P(CardAssumption, EverySolicitedMessageIsReportedAsSuch) {
  Connect();
  for (uint32_t id = 1; id <= kRounds && !HasFailure(); ++id) {
    PostReceive(b_, id, {b_.Sge(0, 8)});
    nic::SendRequest request =
        Request(id, id % 3 == 0 ? Opcode::kWriteWithImmediate : Opcode::kSend, {a_.Sge(0, 8)});
    const bool solicits = id % 2 == 0;
    if (solicits) request.flags |= send_flag::kSolicited;
    Post(request);
    Expect(a_, id);
    EXPECT_GE(Expect(b_, id).solicited, solicits);
  }
}

// Without the card's event for its last receive, the router waits for 2 s.
TEST_P(CardAssumption, AQpWithAnSrqSaysWhenItHasStopped) {
  CreateQp(b_, QpType::kRc, Control(b_, nic::CreateSrq{b_.pd, 4, 1}).srq);
  Connect();
  const Time began = now_;
  Move(b_, QpState::kError);
  EXPECT_LT(now_ - began, std::chrono::milliseconds(1500));
}

}  // namespace
}  // namespace freeflow::test
