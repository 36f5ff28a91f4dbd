// How requests fail.
#include <chrono>

#include "tests/verbs/fixture.h"

namespace freeflow::test {
namespace {

using Error = TwoEndpoints;
using Clock = std::chrono::steady_clock;

TEST_F(Error, ARkeyWorksOnlyWithinItsBoundsRightsAndPd) {
  const auto other_pd = Own(ibv_alloc_pd(device_b_.context.get()), ibv_dealloc_pd, "PD");
  const auto foreign = Own(ibv_reg_mr(other_pd.get(), target_.bytes.data(), kBytes, kFullAccess),
                           ibv_dereg_mr, "region");
  const Owned<ibv_mr> local_only = device_b_.Register(target_.bytes, IBV_ACCESS_LOCAL_WRITE);
  const uint32_t stale = device_b_.Register(target_.bytes)->rkey;
  const uint32_t good = target_.region->rkey;
  const std::vector<std::pair<uint64_t, uint32_t>> attempts = {
      {target_.Address(), foreign->rkey},
      {target_.Address(), local_only->rkey},
      {target_.Address(), stale},
      {target_.Address() - 8, good},
      {target_.Address(kBytes), good}};
  for (const auto& [address, key] : attempts) {
    for (const ibv_send_wr& request :
         {Request(IBV_WR_RDMA_WRITE, 0, address, key), Request(IBV_WR_RDMA_READ, 0, address, key),
          Atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, address, key, 1)}) {
      Reconnect();
      EXPECT_EQ(a_.Do(request, {source_.Entry(0, 8)}), IBV_WC_REM_ACCESS_ERR)
          << "opcode " << request.opcode << ", key " << key;
      EXPECT_TRUE(Eventually([&] { return a_.State() == IBV_QPS_ERR; }));
    }
  }
  EXPECT_TRUE(AllAre(target_.bytes, 0));
  EXPECT_TRUE(HasPattern(source_.bytes, 1));
}

TEST_F(Error, AKeyThatWorkedStopsWorkingAtDeregistration) {
  Connect();
  const ibv_send_wr write = Request(IBV_WR_RDMA_WRITE, *target_.region);
  ASSERT_EQ(a_.Do(write, {source_.Entry(0, 8)}), IBV_WC_SUCCESS);
  target_.region.reset();
  EXPECT_EQ(a_.Do(write, {source_.All()}), IBV_WC_REM_ACCESS_ERR);
  EXPECT_TRUE(AllAre(target_.Part(8, kBytes - 8), 0));
}

TEST_F(Error, ARemoteAccessErrorFailsTheResponderToo) {
  Connect();
  b_.PostReceive(1, {target_.All()});
  EXPECT_EQ(a_.Do(Request(IBV_WR_RDMA_WRITE, 0, 8, target_.region->rkey), {source_.All()}),
            IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(b_.Await().status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(b_.State(), IBV_QPS_ERR);
  if (IsOnSoftRoce()) return;  // it raises no event
  const ibv_async_event event = device_b_.NextEvent().value();
  EXPECT_EQ(event.event_type, IBV_EVENT_QP_ACCESS_ERR);
  EXPECT_EQ(event.element.qp, b_.qp.get());
}

TEST_F(Error, AQpWithoutTheRightRefusesTheOperation) {
  b_.attributes.qp_access_flags = IBV_ACCESS_REMOTE_READ;
  Connect();
  EXPECT_EQ(a_.Do(Request(IBV_WR_RDMA_WRITE, *target_.region), {source_.All()}),
            IBV_WC_REM_INV_REQ_ERR);
  EXPECT_TRUE(AllAre(target_.bytes, 0));
}

TEST_F(Error, ALkeyWorksOnlyWithinItsBoundsAndPd) {
  const uint32_t stale = device_a_.Register(source_.bytes)->lkey;
  for (const ibv_sge& entry :
       {ibv_sge{source_.Address(), 8, stale}, target_.Entry(0, 8), source_.Entry(kBytes - 7, 8)}) {
    Reconnect();
    ExpectLocalFailure(a_.Do(Request(IBV_WR_RDMA_WRITE, *target_.region), {entry}),
                       IBV_WC_LOC_PROT_ERR);
  }
  EXPECT_TRUE(AllAre(target_.bytes, 0));
}

TEST_F(Error, AReadNeedsAWritableRegion) {
  Connect();
  const Owned<ibv_mr> read_only = device_a_.Register(source_.bytes, 0);
  EXPECT_EQ(a_.Do(Request(IBV_WR_RDMA_READ, *target_.region), {EntryFor(*read_only)}),
            IBV_WC_LOC_PROT_ERR);
  EXPECT_TRUE(HasPattern(source_.bytes, 1));
}

TEST_F(Error, AShortReceiveFailsBothSides) {
  Connect();
  b_.PostReceive(1, {target_.Entry(0, 99)});
  EXPECT_EQ(a_.Do(Request(IBV_WR_SEND), {source_.Entry(0, 100)}),
            IsOnSoftRoce() ? IBV_WC_REM_OP_ERR : IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(b_.Await().status, IsOnSoftRoce() ? IBV_WC_LOC_QP_OP_ERR : IBV_WC_LOC_LEN_ERR);
  EXPECT_TRUE(AllAre(target_.Part(99, 100), 0));
}

TEST_F(Error, AReceiveWithABadKeyFailsBothSidesWhenAMessageComes) {
  Connect();
  b_.PostReceive(1, {source_.All()});
  EXPECT_TRUE(b_.StaysQuiet());
  EXPECT_EQ(a_.Do(Request(IBV_WR_SEND), {source_.Entry(0, 100)}), IBV_WC_REM_OP_ERR);
  EXPECT_EQ(b_.Await().status, IsOnSoftRoce() ? IBV_WC_LOC_QP_OP_ERR : IBV_WC_LOC_PROT_ERR);
}

TEST_F(Error, RequestsAfterAFailedOneAreFlushedInOrderSignalledOrNot) {
  Connect();
  ASSERT_EQ(a_.Do(Request(IBV_WR_RDMA_WRITE, *target_.region), {source_.Entry(0, 8)}),
            IBV_WC_SUCCESS);
  for (uint64_t id = 0; id < 10; ++id) {
    ibv_send_wr request =
        Request(IBV_WR_RDMA_WRITE, id, id == 0 ? 8 : target_.Address(8), target_.region->rkey);
    request.send_flags = 0;
    ASSERT_EQ(a_.Post(request, {source_.Entry(0, 8)}), 0);
  }
  for (uint64_t id = 0; id < 10; ++id) {
    const ibv_wc completion = a_.Await();
    EXPECT_EQ(completion.wr_id, id);
    EXPECT_EQ(completion.status, id == 0 ? IBV_WC_REM_ACCESS_ERR : IBV_WC_WR_FLUSH_ERR);
  }
  EXPECT_TRUE(AllAre(target_.Part(8, 8), 0));
}

TEST_F(Error, RnrRetriesRunOutNoSoonerThanTheirTimers) {
  b_.attributes.min_rnr_timer = 22;  // 20.48 ms
  for (const int retries : {0, 3}) {
    a_.attributes.rnr_retry = retries;
    Reconnect();
    const Clock::time_point start = Clock::now();
    EXPECT_EQ(a_.Do(Request(IBV_WR_SEND)), IBV_WC_RNR_RETRY_EXC_ERR);
    EXPECT_GE(Clock::now() - start, retries * std::chrono::milliseconds(16));
    EXPECT_EQ(b_.State(), IBV_QPS_RTS);
  }
}

TEST_F(Error, AFaultyRequestBehindOneThatFailsLaterIsFlushedOnce) {
  if (IsBare()) GTEST_SKIP() << "SoftRoCE flushes the earlier request when it meets a faulty one";
  b_.attributes.min_rnr_timer = 18;  // 5.12 ms
  a_.attributes.rnr_retry = 2;
  for (const uint64_t late_requests : {0, 1, 30}) {
    Reconnect();
    ibv_sge faulty = source_.All();
    faulty.lkey = ~faulty.lkey;
    ASSERT_EQ(a_.Post(Request(IBV_WR_SEND, 0)), 0);
    ASSERT_EQ(a_.Post(Request(IBV_WR_SEND, 1), {faulty}), 0);
    EXPECT_EQ(a_.Await().status, IBV_WC_RNR_RETRY_EXC_ERR);
    for (uint64_t i = 0; i < late_requests; ++i) ASSERT_EQ(a_.Post(Request(IBV_WR_SEND, 2 + i)), 0);
    for (uint64_t id = 1; id < 2 + late_requests; ++id) {
      const ibv_wc completion = a_.Await();
      EXPECT_EQ(completion.wr_id, id);
      EXPECT_EQ(completion.status, IBV_WC_WR_FLUSH_ERR);
    }
    EXPECT_TRUE(a_.StaysQuiet());
  }
}

TEST_F(Error, EndlessRnrRetriesWaitForTheReceive) {
  Connect();
  a_.Post(Request(IBV_WR_SEND), {source_.All()});
  EXPECT_TRUE(a_.StaysQuiet());
  b_.PostReceive(1, {target_.All()});
  EXPECT_EQ(a_.Await().status, IBV_WC_SUCCESS);
  EXPECT_EQ(b_.Await().byte_len, kBytes);
}

TEST_F(Error, RetriesRunOutNoSoonerThanTheirTimers) {
  a_.attributes.timeout = 13;  // 33.5 ms
  a_.attributes.retry_cnt = 2;
  Connect();
  b_.qp.reset();
  const Clock::time_point start = Clock::now();
  EXPECT_EQ(a_.Do(Request(IBV_WR_SEND)), IBV_WC_RETRY_EXC_ERR);
  EXPECT_GE(Clock::now() - start, 3 * std::chrono::milliseconds(28));
}

TEST_F(Error, ACqThatOverflowsRaisesAnEvent) {
  a_.cq = device_a_.CreateCq(3);
  Connect();
  const int room = a_.cq->cqe * (IsDirect() ? 2 : 1);
  for (int i = 0; i <= room; ++i) a_.Post(Request(IBV_WR_RDMA_WRITE, i));
  if (IsDirect() && IsOnVerbsDevice()) {
    for (int i = 0; i <= room; ++i) EXPECT_EQ(a_.Await().wr_id, i) << "it has room for its QPs";
    return;
  }
  const ibv_async_event event = device_a_.NextEvent().value();
  EXPECT_EQ(event.event_type, IBV_EVENT_CQ_ERR);
  EXPECT_EQ(event.element.cq, a_.cq.get());
  for (int i = 0; i < a_.cq->cqe; ++i) EXPECT_EQ(a_.Await().wr_id, i);
}

}  // namespace
}  // namespace freeflow::test
