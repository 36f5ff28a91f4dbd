// Atomics and the fence.
#include <cstring>
#include <thread>

#include "tests/verbs/fixture.h"

namespace freeflow::test {
namespace {

using Atomics = TwoEndpoints;

uint64_t WordAt(const Buffer& buffer, size_t offset = 0) {
  uint64_t word = 0;
  std::memcpy(&word, &buffer.bytes[offset], sizeof word);
  return word;
}

TEST_F(Atomics, EachReturnsTheOldValueAndChangesOneWord) {
  Connect();
  const auto apply = [&](ibv_wr_opcode opcode, uint64_t operand, uint64_t swap, ibv_wc_opcode as) {
    a_.Post(Atomic(opcode, target_.Address(8), target_.region->rkey, operand, swap),
            {source_.Entry(0, 8)});
    const ibv_wc completion = a_.Await();
    EXPECT_EQ(completion.status, IBV_WC_SUCCESS);
    EXPECT_EQ(completion.opcode, as);
    return WordAt(source_);
  };
  EXPECT_EQ(apply(IBV_WR_ATOMIC_FETCH_AND_ADD, 5, 0, IBV_WC_FETCH_ADD), 0);
  EXPECT_EQ(apply(IBV_WR_ATOMIC_CMP_AND_SWP, 4, 9, IBV_WC_COMP_SWAP), 5);
  EXPECT_EQ(apply(IBV_WR_ATOMIC_CMP_AND_SWP, 5, UINT64_MAX, IBV_WC_COMP_SWAP), 5);
  EXPECT_EQ(apply(IBV_WR_ATOMIC_FETCH_AND_ADD, 3, 0, IBV_WC_FETCH_ADD), UINT64_MAX);
  EXPECT_EQ(WordAt(target_, 8), 2);
  EXPECT_EQ(WordAt(target_, 0) | WordAt(target_, 16), 0);
}

TEST_F(Atomics, AMisalignedOneIsRefusedByTheResponder) {
  if (IsBare()) GTEST_SKIP() << "the rxe provider lacks this";
  Connect();
  b_.PostReceive(1, {target_.All()});
  EXPECT_EQ(a_.Do(Atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, target_.Address(4), target_.region->rkey, 1),
                  {source_.Entry(0, 8)}),
            IBV_WC_REM_INV_REQ_ERR);
  EXPECT_NE(b_.Await().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(AllAre(target_.bytes, 0));
}

TEST_F(Atomics, OneWithTooLittleRoomForItsResultFailsInItsCompletion) {
  if (IsBare()) GTEST_SKIP() << "the rxe provider lacks this";
  Connect();
  EXPECT_EQ(a_.Do(Atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, target_.Address(), target_.region->rkey, 1),
                  {source_.Entry(0, 4)}),
            IBV_WC_LOC_LEN_ERR);
  EXPECT_TRUE(AllAre(target_.bytes, 0));
}

TEST_F(Atomics, IncrementsFromManyQpsEachSeeAnotherValue) {
  constexpr size_t kThreads = 4;
  constexpr size_t kEach = 200;
  std::vector<uint64_t> seen(kThreads * kEach);
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (size_t thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      Endpoint near(device_a_);
      Endpoint far(device_b_);
      test::Connect(near, far);
      for (size_t i = 0; i < kEach; ++i) {
        near.Do(Atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, target_.Address(), target_.region->rkey, 1),
                {source_.Entry(thread * 8, 8)});
        seen[thread * kEach + i] = WordAt(source_, thread * 8);
      }
    });
  }
  threads.clear();
  std::ranges::sort(seen);
  for (size_t i = 0; i < seen.size(); ++i) ASSERT_EQ(seen[i], i);
}

TEST_F(Atomics, AFencedSendCarriesWhatTheReadBeforeItFetched) {
  Connect();
  const Buffer echo(device_a_, kBytes);
  a_.PostReceive(1, {echo.All()});
  b_.Post(Request(IBV_WR_RDMA_READ, *source_.region), {target_.All()});
  ibv_send_wr send = Request(IBV_WR_SEND);
  send.send_flags |= IBV_SEND_FENCE;
  b_.Post(send, {target_.All()});
  EXPECT_EQ(a_.Await().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(HasPattern(echo.bytes, 1));
}

}  // namespace
}  // namespace freeflow::test
