// Reliable connections, when all goes well.
#include "tests/verbs/fixture.h"

namespace freeflow::test {
namespace {

using Rc = TwoEndpoints;

TEST_F(Rc, ASendIsGatheredAndScattered) {
  Connect();
  ASSERT_EQ(b_.PostReceive(7, {target_.Entry(5000, 10), target_.Entry(100, 3000)}), 0);
  ASSERT_EQ(a_.Post(Request(IBV_WR_SEND, 8), {source_.Entry(0, 3), source_.Entry(3, 2000)}), 0);
  const ibv_wc sent = a_.Await();
  EXPECT_EQ(sent.status, IBV_WC_SUCCESS);
  EXPECT_EQ(sent.wr_id, 8);
  EXPECT_EQ(sent.opcode, IBV_WC_SEND);
  EXPECT_EQ(sent.qp_num, a_.qp->qp_num);
  const ibv_wc received = b_.Await();
  EXPECT_EQ(received.wr_id, 7);
  EXPECT_EQ(received.opcode, IBV_WC_RECV);
  EXPECT_EQ(received.byte_len, 2003);
  EXPECT_EQ(received.wc_flags & IBV_WC_WITH_IMM, 0);
  std::vector<std::byte> expected(kBytes);
  std::copy_n(source_.bytes.data(), 10, &expected[5000]);
  std::copy_n(&source_.bytes[10], 1993, &expected[100]);
  EXPECT_TRUE(std::ranges::equal(target_.bytes, expected));
}

TEST_F(Rc, AReadIsScatteredAndReportsItsLength) {
  Connect();
  ASSERT_EQ(b_.Post(Request(IBV_WR_RDMA_READ, *source_.region),
                    {target_.Entry(0, 4000), target_.Entry(4000, 1)}),
            0);
  const ibv_wc read = b_.Await();
  EXPECT_EQ(read.opcode, IBV_WC_RDMA_READ);
  EXPECT_EQ(read.byte_len, 4001);
  EXPECT_TRUE(HasPattern(target_.Part(0, 4001), 1));
  EXPECT_TRUE(AllAre(target_.Part(4001, kBytes - 4001), 0));
}

TEST_F(Rc, ImmediateDataComesWithSendsAndWrites) {
  Connect();
  for (const ibv_wr_opcode opcode : {IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE_WITH_IMM}) {
    std::ranges::fill(target_.bytes, std::byte{0});
    b_.PostReceive(1, {target_.All()});
    ibv_send_wr request = Request(opcode, *target_.region);
    request.imm_data = 0x12345678;
    EXPECT_EQ(a_.Do(request, {source_.Entry(0, 100)}), IBV_WC_SUCCESS);
    const ibv_wc received = b_.Await();
    EXPECT_EQ(received.opcode,
              opcode == IBV_WR_SEND_WITH_IMM ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM);
    EXPECT_NE(received.wc_flags & IBV_WC_WITH_IMM, 0);
    EXPECT_EQ(received.imm_data, 0x12345678);
    EXPECT_EQ(received.byte_len, 100);
    EXPECT_TRUE(HasPattern(target_.Part(0, 100), 1));
  }
}

TEST_F(Rc, InlineDataIsCopiedAtOnceFromUnregisteredMemory) {
  Connect();
  std::vector<std::byte> bytes(a_.init.cap.max_inline_data + 1);
  const auto address = reinterpret_cast<uint64_t>(bytes.data());
  const uint32_t most = a_.init.cap.max_inline_data;
  FillPattern(bytes, 2);
  ibv_send_wr request = Request(IBV_WR_SEND);
  request.send_flags |= IBV_SEND_INLINE;
  EXPECT_EQ(a_.Post(request, {{address, most + 1, 0}}), EINVAL);
  ASSERT_EQ(a_.Post(request, {{address, 5, 0}, {address + 5, most - 5, 0}}), 0);
  FillPattern(bytes, 3);
  b_.PostReceive(1, {target_.All()});
  EXPECT_EQ(b_.Await().byte_len, most);
  EXPECT_TRUE(HasPattern(target_.Part(0, most), 2));
}

TEST_F(Rc, OnlySignalledRequestsCompleteAndTheyFreeTheQueue) {
  Connect();
  for (uint64_t id = 1; id <= 640; ++id) {
    ibv_send_wr request = Request(IBV_WR_RDMA_WRITE, id, target_.Address(id), target_.region->rkey);
    if (id % 64 != 0) request.send_flags = 0;
    ASSERT_EQ(a_.Post(request, {source_.Entry(id, 1)}), 0);
    if (id % 64 != 0) continue;
    EXPECT_EQ(a_.Await().wr_id, id);
  }
  EXPECT_TRUE(a_.StaysQuiet());
  EXPECT_TRUE(std::ranges::equal(source_.Part(1, 640), target_.Part(1, 640)));
}

TEST_F(Rc, EachOfAChainCompletesWithItsOwnResultThoughTheLastWaitsForAReceive) {
  Connect();
  std::vector<ibv_sge> entries(20);
  std::vector<ibv_send_wr> chain(entries.size(), Request(IBV_WR_RDMA_WRITE, *target_.region));
  for (uint32_t i = 0; i < chain.size(); ++i) {
    entries[i] = source_.Entry(0, 1 + i);
    chain[i].wr_id = i;
    chain[i].sg_list = &entries[i];
    chain[i].num_sge = 1;
    chain[i].next = i + 1 == chain.size() ? nullptr : &chain[i + 1];
    if (i % 3 == 0) chain[i].opcode = IBV_WR_RDMA_READ;
    if (i % 5 == 2) chain[i].send_flags = 0;
  }
  chain.back().opcode = IBV_WR_SEND;
  ibv_send_wr* bad = nullptr;
  ASSERT_EQ(ibv_post_send(a_.qp.get(), chain.data(), &bad), 0);
  for (uint32_t i = 0; i + 1 < chain.size(); ++i) {
    if (i % 5 == 2) continue;
    const ibv_wc completion = a_.Await();
    EXPECT_EQ(completion.wr_id, i);
    EXPECT_EQ(completion.opcode, i % 3 == 0 ? IBV_WC_RDMA_READ : IBV_WC_RDMA_WRITE);
    EXPECT_EQ(completion.byte_len, 1 + i);
  }
  EXPECT_TRUE(a_.StaysQuiet());
}

TEST_F(Rc, EveryRequestBehindAFenceSendsWhatAnEarlierReadOrAtomicBrought) {
  Connect();
  const uint32_t rkey = target_.region->rkey;
  for (int round = 1; round <= 40; ++round) {
    const bool reads = round % 4 != 0;
    const size_t length = reads ? std::array{8, 64, 65}[round % 4 - 1] : 8;
    std::ranges::fill(target_.Part(0, length), static_cast<std::byte>(round));
    std::array entries = {source_.Entry(0, length), source_.Entry(1024, 8)};
    std::array chain = {reads ? Request(IBV_WR_RDMA_READ, 0, target_.Address(), rkey)
                              : Atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, target_.Address(), rkey, 0),
                        Request(IBV_WR_RDMA_WRITE, 1, target_.Address(1024), rkey),
                        Request(IBV_WR_RDMA_WRITE, 2, target_.Address(2048), rkey),
                        Request(IBV_WR_RDMA_WRITE, 3, target_.Address(3072), rkey)};
    for (size_t i = 0; i < chain.size(); ++i) {
      chain[i].sg_list = &entries[i == 1 ? 1 : 0];
      chain[i].num_sge = 1;
      chain[i].next = i + 1 == chain.size() ? nullptr : &chain[i + 1];
    }
    chain[1].send_flags |= IBV_SEND_FENCE;
    ibv_send_wr* bad = nullptr;
    ASSERT_EQ(ibv_post_send(a_.qp.get(), chain.data(), &bad), 0);
    for (size_t i = 0; i < chain.size(); ++i) ASSERT_EQ(a_.Await().status, IBV_WC_SUCCESS);
    ASSERT_TRUE(AllAre(target_.Part(2048, length), round) &&
                AllAre(target_.Part(3072, length), round))
        << length << " bytes";
  }
}

TEST_F(Rc, SqSigAllSignalsEveryRequest) {
  a_.init.sq_sig_all = 1;
  Connect();
  ibv_send_wr request = Request(IBV_WR_RDMA_WRITE);
  request.send_flags = 0;
  EXPECT_EQ(a_.Do(request), IBV_WC_SUCCESS);
}

TEST_F(Rc, AFullQueueRefusesWithEnomemAndNamesTheRequest) {
  Connect();
  ibv_sge entry = source_.Entry(0, 1);
  std::vector<ibv_send_wr> chain(a_.init.cap.max_send_wr + 1, Request(IBV_WR_SEND));
  for (ibv_send_wr& request : chain) {
    request.sg_list = &entry;
    request.num_sge = 1;
    request.next = &request == &chain.back() ? nullptr : &request + 1;
  }
  ibv_send_wr* bad = nullptr;
  EXPECT_EQ(ibv_post_send(a_.qp.get(), chain.data(), &bad), ENOMEM);
  EXPECT_EQ(bad, &chain.back());
  for (uint32_t i = 0; i < b_.init.cap.max_recv_wr; ++i) ASSERT_EQ(a_.PostReceive(i, {entry}), 0);
  EXPECT_EQ(a_.PostReceive(0, {entry}), ENOMEM);
}

TEST_F(Rc, AQpCanTalkToItself) {
  a_.Create();
  a_.Connect(device_a_.gid, a_.qp->qp_num);
  EXPECT_EQ(a_.Do(Request(IBV_WR_RDMA_WRITE, 0, source_.Address(4096), source_.region->rkey),
                  {source_.Entry(0, 4096)}),
            IBV_WC_SUCCESS);
  EXPECT_TRUE(HasPattern(source_.Part(4096, 4096), 1));
}

TEST_F(Rc, ARegionCanBeNamedByAnotherAddress) {
  Connect();
  const uint64_t iova = 0x10000 + target_.Address() % 4096;
  const auto region =
      Own(ibv_reg_mr_iova(device_b_.pd.get(), target_.bytes.data(), kBytes, iova, kFullAccess),
          ibv_dereg_mr, "region");
  EXPECT_EQ(a_.Do(Request(IBV_WR_RDMA_WRITE, 0, iova + 8, region->rkey), {source_.Entry(0, 99)}),
            IBV_WC_SUCCESS);
  EXPECT_TRUE(HasPattern(target_.Part(8, 99), 1));
}

}  // namespace
}  // namespace freeflow::test
