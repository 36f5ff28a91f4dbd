// The device, and the making and destroying of its objects.
#include <fcntl.h>
#include <unistd.h>

#include <array>

#include "tests/verbs/fixture.h"

namespace freeflow::test {
namespace {

using Object = TwoEndpoints;

TEST_F(Object, OneThatIsInUseCannotBeDestroyed) {
  const auto channel =
      Own(ibv_create_comp_channel(device_b_.context.get()), ibv_destroy_comp_channel, "channel");
  Endpoint user(device_b_);
  user.cq = device_b_.CreateCq(16, channel.get());
  user.srq = device_b_.CreateSrq(4);
  test::Connect(a_, user);
  EXPECT_EQ(ibv_dealloc_pd(device_b_.pd.get()), EBUSY);
  EXPECT_EQ(ibv_destroy_cq(user.cq.get()), EBUSY);
  EXPECT_EQ(ibv_destroy_srq(user.srq.get()), EBUSY);
  EXPECT_EQ(ibv_destroy_comp_channel(channel.get()), EBUSY);
  PostSharedReceive(user.srq.get(), 1, target_.All());
  EXPECT_EQ(a_.Do(Request(IBV_WR_SEND), {source_.All()}), IBV_WC_SUCCESS);
  EXPECT_EQ(user.Await().byte_len, kBytes);
}

TEST_F(Object, TheAdvertisedSizesWorkAndLargerOnesAreRefused) {
  const ibv_device_attr most = device_a_.Attributes();
  const auto depth = static_cast<uint32_t>(most.max_qp_wr);
  const auto parts = static_cast<uint32_t>(most.max_sge);
  a_.init.cap = {1, 1, parts, parts, 0};
  b_.init.cap = {depth, depth, 1, 1, 0};
  Connect();
  b_.PostReceive(1, {target_.All()});
  EXPECT_EQ(a_.Do(Request(IBV_WR_SEND), std::vector(parts, source_.Entry(0, 2))), IBV_WC_SUCCESS);
  EXPECT_EQ(b_.Await().byte_len, 2 * parts);
  for (const ibv_qp_cap& capacity : {ibv_qp_cap{depth + 1, 1, 1, 1},
                                     {1, depth + 1, 1, 1},
                                     {1, 1, parts + 1, 1},
                                     {1, 1, 1, parts + 1}}) {
    a_.init.cap = capacity;
    EXPECT_EQ(ibv_create_qp(device_a_.pd.get(), &a_.init), nullptr);
    EXPECT_EQ(errno, EINVAL);
  }
  EXPECT_GE(device_a_.CreateCq(most.max_cqe)->cqe, most.max_cqe);
  EXPECT_EQ(ibv_create_cq(device_a_.context.get(), most.max_cqe + 1, nullptr, nullptr, 0), nullptr);
  EXPECT_EQ(errno, EINVAL);
}

TEST_F(Object, WhatTheDeviceLacksAnswersEopnotsupp) {
  ibv_context* context = device_a_.context.get();
  ibv_alloc_dm_attr device_memory{.length = 64};
  EXPECT_EQ(ibv_alloc_dm(context, &device_memory), nullptr);
  EXPECT_EQ(errno, EOPNOTSUPP);
  ibv_xrcd_init_attr domain{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
  EXPECT_EQ(ibv_open_xrcd(context, &domain), nullptr);
  EXPECT_EQ(errno, EOPNOTSUPP);
  EXPECT_EQ(ibv_reg_mr(device_a_.pd.get(), source_.bytes.data(), 8, IBV_ACCESS_ON_DEMAND), nullptr);
  EXPECT_EQ(errno, EOPNOTSUPP);
  const int copy = dup(context->cmd_fd);
  EXPECT_EQ(ibv_import_device(copy), nullptr);
  EXPECT_EQ(errno, EOPNOTSUPP);
  close(copy);
}

TEST_F(Object, RemoteWriteAccessNeedsLocalWriteAccess) {
  EXPECT_EQ(ibv_reg_mr(device_a_.pd.get(), source_.bytes.data(), 8, IBV_ACCESS_REMOTE_WRITE),
            nullptr);
  EXPECT_EQ(errno, EINVAL);
}

TEST_F(Object, TheGidTableCanBeReadInEachWay) {
  ibv_context* context = device_a_.context.get();
  std::array<ibv_gid_entry, 16> table{};
  const ssize_t count = ibv_query_gid_table(context, table.data(), table.size(), 0);
  ASSERT_GE(count, IsBare() ? 2 : 8);
  EXPECT_EQ(table[0].gid.raw[0], 0xfe);
  ibv_gid_entry entry{};
  ASSERT_EQ(ibv_query_gid_ex(context, 1, kGidIndex, &entry, 0), 0);
  for (const ibv_gid_entry& found : {entry, table[kGidIndex]}) {
    EXPECT_EQ(found.gid.global.interface_id, device_a_.gid.global.interface_id);
    EXPECT_EQ(found.gid_type, IBV_GID_TYPE_ROCE_V2);
    EXPECT_NE(found.ndev_ifindex, 0);
  }
}

TEST_F(Object, EachGidIndexThatPeoplePinConnects) {
  for (uint8_t index = 0; index < 8 && !IsBare(); ++index) {
    Endpoint self(device_a_);
    self.Create();
    ibv_ah_attr& path = self.attributes.ah_attr;
    path = {.grh = {.sgid_index = index, .hop_limit = 1}, .is_global = 1, .port_num = 1};
    ASSERT_EQ(ibv_query_gid(device_a_.context.get(), 1, index, &path.grh.dgid), 0);
    Own(ibv_create_ah(device_a_.pd.get(), &path), ibv_destroy_ah, "address handle");
    self.attributes.dest_qp_num = self.qp->qp_num;
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS})
      ASSERT_EQ(self.Modify(state, self.RequiredMask(state)), 0);
    EXPECT_EQ(self.Do(Request(IBV_WR_RDMA_READ, *source_.region), {source_.Entry(8, 8)}),
              IBV_WC_SUCCESS);
  }
}

TEST_F(Object, AResetOrDestroyedQpLeavesNoCompletionAndTheOthersStayInOrder) {
  if (IsBare()) GTEST_SKIP() << "the rxe provider lacks this";
  Connect();
  Endpoint reset(device_a_);
  Endpoint destroyed(device_a_);
  reset.cq = destroyed.cq = a_.cq;
  test::Connect(reset, destroyed);
  for (Endpoint* endpoint : {&reset, &a_, &destroyed}) ASSERT_EQ(endpoint->Modify(IBV_QPS_ERR), 0);
  for (uint64_t id = 0; id < 5; ++id) {
    for (Endpoint* endpoint : {&reset, &a_, &destroyed}) {
      ASSERT_EQ(endpoint->PostReceive(id, {source_.All()}), 0);
      endpoint->State();  // by the answer, the router has seen the doorbell
    }
  }
  ASSERT_EQ(reset.Modify(IBV_QPS_RESET), 0);
  destroyed.qp.reset();
  for (uint64_t id = 0; id < 5; ++id) {
    const ibv_wc completion = a_.Await();
    EXPECT_EQ(completion.qp_num, a_.qp->qp_num);
    EXPECT_EQ(completion.wr_id, id);
  }
  EXPECT_TRUE(a_.StaysQuiet());
}

TEST_F(Object, AResizedCqKeepsItsCompletionsInOrder) {
  a_.cq = device_a_.CreateCq(7);
  Connect();
  uint64_t posted = 0;
  const auto complete = [&](int count) {
    const auto* last = static_cast<volatile std::byte*>(target_.bytes.data());
    source_.bytes[0] = static_cast<std::byte>(count);
    for (int i = 1; i < count; ++i) a_.Post(Request(IBV_WR_RDMA_WRITE, posted++));
    a_.Post(Request(IBV_WR_RDMA_WRITE, posted++, target_.Address(0), target_.region->rkey),
            {source_.Entry(0, 1)});
    EXPECT_TRUE(Eventually([&] { return *last == source_.bytes[0]; }));
    // A READ the other way is answered after they are.
    EXPECT_EQ(b_.Do(Request(IBV_WR_RDMA_READ, *source_.region), {target_.Entry(8, 8)}),
              IBV_WC_SUCCESS);
  };
  complete(6);
  ASSERT_EQ(ibv_resize_cq(a_.cq.get(), 100), 0);
  EXPECT_GE(a_.cq->cqe, 100);
  complete(40);
  EXPECT_EQ(ibv_resize_cq(a_.cq.get(), 2), EINVAL) << "it holds more than that";
  for (uint64_t id = 0; id < posted; ++id) EXPECT_EQ(a_.Await().wr_id, id);
  EXPECT_EQ(ibv_resize_cq(a_.cq.get(), 2), 0);
}

}  // namespace
}  // namespace freeflow::test
