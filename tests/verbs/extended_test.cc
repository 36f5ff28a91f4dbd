// ibv_wr_*() and ibv_start_poll().
#include <array>

#include "tests/verbs/fixture.h"

namespace freeflow::test {
namespace {

class Extended : public TwoEndpoints {
 protected:
  Extended() {
    ibv_cq_init_attr_ex cq_creation{.cqe = 64, .wc_flags = IBV_WC_STANDARD_FLAGS};
    cq_ = ibv_create_cq_ex(device_b_.context.get(), &cq_creation);
    b_.cq = Own(ibv_cq_ex_to_cq(cq_), ibv_destroy_cq, "CQ");
    a_.cq = device_a_.CreateCq();
    ibv_qp_init_attr_ex creation{
        .send_cq = a_.cq.get(),
        .recv_cq = a_.cq.get(),
        .cap = a_.init.cap,
        .qp_type = IBV_QPT_RC,
        .comp_mask =
            IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS | IBV_QP_INIT_ATTR_CREATE_FLAGS,
        .pd = device_a_.pd.get(),
        .send_ops_flags = IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE |
                          IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD};
    a_.qp = Own(ibv_create_qp_ex(device_a_.context.get(), &creation), ibv_destroy_qp, "QP");
    qp_ = ibv_qp_to_qp_ex(a_.qp.get());
    qp_->wr_flags = IBV_SEND_SIGNALED;
    Connect();
  }

  void AddWrite(size_t offset, uint32_t length) {
    ibv_wr_rdma_write(qp_, target_.region->rkey, target_.Address(offset));
    ibv_wr_set_sge(qp_, source_.region->lkey, source_.Address(), length);
  }

  ibv_cq_ex* cq_;
  ibv_qp_ex* qp_;
};

TEST_F(Extended, ABatchGoesOutWholeAndIsPolledFieldByField) {
  b_.PostReceive(5, {target_.Entry(4000, 100)});
  ibv_wr_start(qp_);
  AddWrite(0, 3000);
  ibv_wr_atomic_fetch_add(qp_, target_.region->rkey, target_.Address(3000), 1);
  ibv_wr_set_sge(qp_, source_.region->lkey, source_.Address(8000), 8);
  ibv_wr_send_imm(qp_, 77);
  ibv_wr_set_sge(qp_, source_.region->lkey, source_.Address(), 50);
  ASSERT_EQ(ibv_wr_complete(qp_), 0);
  for (const ibv_wc_opcode opcode : {IBV_WC_RDMA_WRITE, IBV_WC_FETCH_ADD, IBV_WC_SEND})
    EXPECT_EQ(a_.Await().opcode, opcode);
  ibv_poll_cq_attr none{};
  ASSERT_TRUE(Eventually([&] { return ibv_start_poll(cq_, &none) == 0; }));
  EXPECT_EQ(cq_->wr_id, 5);
  EXPECT_EQ(ibv_wc_read_opcode(cq_), IBV_WC_RECV);
  EXPECT_EQ(ibv_wc_read_byte_len(cq_), 50);
  EXPECT_EQ(ibv_wc_read_imm_data(cq_), 77);
  EXPECT_EQ(ibv_wc_read_qp_num(cq_), b_.qp->qp_num);
  ibv_end_poll(cq_);
  EXPECT_EQ(ibv_start_poll(cq_, &none), ENOENT);
  EXPECT_TRUE(HasPattern(target_.Part(0, 3000), 1));
  EXPECT_EQ(target_.bytes[3000], std::byte{1});
}

TEST_F(Extended, AnAbortedBatchSendsNothing) {
  ibv_wr_start(qp_);
  AddWrite(0, 8);
  ibv_wr_abort(qp_);
  ibv_wr_start(qp_);
  AddWrite(8, 8);
  ASSERT_EQ(ibv_wr_complete(qp_), 0);
  EXPECT_EQ(a_.Await().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(AllAre(target_.Part(0, 8), 0));
  EXPECT_TRUE(HasPattern(target_.Part(8, 8), 1));
}

TEST_F(Extended, ListsOfUnequalPartsKeepTheirLengths) {
  if (IsBare()) GTEST_SKIP() << "the rxe provider of rdma-core 44 adds these lengths up wrongly";
  const std::array parts = {source_.Entry(0, 3), source_.Entry(3, 97)};
  const std::array pieces = {ibv_data_buf{source_.bytes.data(), 30},
                             ibv_data_buf{&source_.bytes[30], 70}};
  ibv_wr_start(qp_);
  ibv_wr_rdma_write(qp_, target_.region->rkey, target_.Address());
  ibv_wr_set_sge_list(qp_, parts.size(), parts.data());
  ibv_wr_rdma_write(qp_, target_.region->rkey, target_.Address(100));
  ibv_wr_set_inline_data_list(qp_, pieces.size(), pieces.data());
  ASSERT_EQ(ibv_wr_complete(qp_), 0);
  for (const size_t at : {0, 100}) {
    EXPECT_EQ(a_.Await().status, IBV_WC_SUCCESS);
    EXPECT_TRUE(HasPattern(target_.Part(at, 100), 1));
  }
}

}  // namespace
}  // namespace freeflow::test
