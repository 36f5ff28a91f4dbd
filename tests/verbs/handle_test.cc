// Structures whose `handle` the program has overwritten.

#include "tests/verbs/fixture.h"

namespace freeflow::test {
namespace {

class DamagedHandle : public TwoEndpoints {
 protected:
  static constexpr uint32_t kUnknown = 0x70000000;
};

TEST_F(DamagedHandle, PostingAndPollingGoOnWithTheRightQueues) {
  if (IsBare()) GTEST_SKIP() << "the rxe provider lacks this";
  b_.srq = device_b_.CreateSrq(4);
  Connect();
  const auto trade = [&](uint32_t& one, uint32_t& other) {
    std::swap(one, other);
    one ^= kUnknown;
    other ^= kUnknown;
  };
  for (int round = 0; round < 2; ++round) {
    round == 0 ? trade(a_.qp->handle, b_.qp->handle) : std::swap(a_.qp->handle, b_.qp->handle);
    std::swap(a_.cq->handle, b_.cq->handle);
    b_.srq->handle ^= kUnknown;
    std::ranges::fill(target_.bytes, std::byte{0});
    EXPECT_EQ(PostSharedReceive(b_.srq.get(), 7, target_.All()), 0);
    EXPECT_EQ(a_.Do(Request(IBV_WR_SEND), {source_.All()}), IBV_WC_SUCCESS);
    EXPECT_EQ(b_.Await().wr_id, 7);
    EXPECT_TRUE(HasPattern(target_.bytes, 1));
    round == 0 ? trade(a_.qp->handle, b_.qp->handle) : std::swap(a_.qp->handle, b_.qp->handle);
    std::swap(a_.cq->handle, b_.cq->handle);
    b_.srq->handle ^= kUnknown;
  }
}

TEST_F(DamagedHandle, ControlVerbsFailAndTheObjectsStay) {
  const Owned<ibv_srq> srq = device_a_.CreateSrq(4);
  const Owned<ibv_ah> address = device_a_.CreateAddress(device_b_.gid);
  const Owned<ibv_pd> pd = Own(ibv_alloc_pd(device_a_.context.get()), ibv_dealloc_pd, "PD");
  Connect();
  const std::array handles = {&srq->handle,   &address->handle, &pd->handle,
                              &a_.qp->handle, &a_.cq->handle,   &source_.region->handle};
  for (uint32_t* handle : handles) *handle ^= kUnknown;
  ibv_srq_attr limit{};
  ibv_qp_attr attributes{};
  const int unknown = IsBare() ? ENOENT : EINVAL;  // kernels differ in this
  EXPECT_EQ(ibv_query_srq(srq.get(), &limit), unknown);
  EXPECT_EQ(ibv_modify_srq(srq.get(), &limit, IBV_SRQ_LIMIT), unknown);
  EXPECT_EQ(ibv_resize_cq(a_.cq.get(), 1000), unknown);
  EXPECT_EQ(ibv_query_qp(a_.qp.get(), &attributes, IBV_QP_STATE, &a_.init), unknown);
  EXPECT_EQ(a_.Modify(IBV_QPS_ERR), unknown);
  for (const int error : {ibv_destroy_srq(srq.get()), ibv_destroy_ah(address.get()),
                          ibv_dealloc_pd(pd.get()), ibv_destroy_qp(a_.qp.get()),
                          ibv_destroy_cq(a_.cq.get()), ibv_dereg_mr(source_.region.get())})
    EXPECT_EQ(error, ENOENT);
  for (uint32_t* handle : handles) *handle ^= kUnknown;
  EXPECT_EQ(a_.Do(Request(IBV_WR_RDMA_WRITE, *target_.region), {source_.All()}), IBV_WC_SUCCESS);
}

}  // namespace
}  // namespace freeflow::test
