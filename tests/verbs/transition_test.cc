// The QP state machine.

#include <map>
#include <set>

#include "tests/verbs/fixture.h"

namespace freeflow::test {
namespace {

class Transition : public TwoEndpoints, public testing::WithParamInterface<ibv_qp_type> {
 protected:
  Transition() { a_.init.qp_type = GetParam(); }

  // With a new QP.
  void Reach(ibv_qp_state state) {
    a_.Create();
    a_.attributes.dest_qp_num = a_.qp->qp_num;
    a_.attributes.ah_attr = {
        .grh = {.dgid = device_a_.gid, .sgid_index = kGidIndex, .hop_limit = 1},
        .is_global = 1,
        .port_num = 1};
    for (const ibv_qp_state step :
         {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_SQD, IBV_QPS_ERR}) {
      if (step <= state) Require((errno = a_.Modify(step, a_.RequiredMask(step))) == 0, "moving");
    }
  }
};

TEST_P(Transition, OnlyTheMovesOfTheSpecificationExist) {
  const std::map<ibv_qp_state, std::set<ibv_qp_state>> transitions = {
      {IBV_QPS_RESET, {IBV_QPS_RESET, IBV_QPS_INIT}},
      {IBV_QPS_INIT, {IBV_QPS_RESET, IBV_QPS_ERR, IBV_QPS_INIT, IBV_QPS_RTR}},
      {IBV_QPS_RTR, {IBV_QPS_RESET, IBV_QPS_ERR, IBV_QPS_RTS}},
      {IBV_QPS_RTS, {IBV_QPS_RESET, IBV_QPS_ERR, IBV_QPS_RTS, IBV_QPS_SQD}},
      {IBV_QPS_SQD, {IBV_QPS_RESET, IBV_QPS_ERR, IBV_QPS_RTS, IBV_QPS_SQD}},
      {IBV_QPS_ERR, {IBV_QPS_RESET, IBV_QPS_ERR}}};
  for (const auto& [from, allowed] : transitions) {
    for (const auto& [to, unused] : transitions) {
      Reach(from);
      if (from == IBV_QPS_SQD && IsBare()) continue;  // it never finishes draining an empty queue
      const bool stays = to == from || (from == IBV_QPS_SQD && to == IBV_QPS_RTS);
      const int error = a_.Modify(to, stays ? 0 : a_.RequiredMask(to));
      EXPECT_EQ(error, allowed.contains(to) ? 0 : EINVAL) << from << " to " << to;
      EXPECT_EQ(a_.State(), error == 0 ? to : from);
    }
  }
}

TEST_P(Transition, EachMoveNeedsAllItsAttributesAndTakesNoOthers) {
  const bool datagram = GetParam() == IBV_QPT_UD;
  const int rights = datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
  const int live = rights | (GetParam() == IBV_QPT_RC ? IBV_QP_MIN_RNR_TIMER : 0);
  const std::map<ibv_qp_state, int> optional = {
      {IBV_QPS_INIT, 0}, {IBV_QPS_RTR, rights | IBV_QP_PKEY_INDEX}, {IBV_QPS_RTS, live}};
  for (const auto& [to, allowed] : optional) {
    for (int bit = IBV_QP_EN_SQD_ASYNC_NOTIFY; bit <= IBV_QP_DEST_QPN; bit <<= 1) {
      if (bit & (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE)) continue;
      Reach(static_cast<ibv_qp_state>(to - 1));
      EXPECT_EQ(a_.Modify(to, a_.RequiredMask(to) ^ bit), (bit & allowed) ? 0 : EINVAL)
          << "to " << to << " with bit " << bit << " flipped";
    }
  }
}

TEST_P(Transition, WorkIsRefusedBeforeItsStateAndFlushedInError) {
  Reach(IBV_QPS_RESET);
  EXPECT_EQ(a_.PostReceive(1, {source_.All()}), EINVAL);
  Reach(IBV_QPS_RTR);
  const Owned<ibv_ah> address = device_a_.CreateAddress(device_a_.gid);
  EXPECT_EQ(a_.Post(Datagram(address.get(), 1)), EINVAL);
  Reach(IBV_QPS_RTS);
  for (uint64_t id = 1; id <= 3; ++id) ASSERT_EQ(a_.PostReceive(id, {source_.All()}), 0);
  ASSERT_EQ(a_.Modify(IBV_QPS_ERR), 0);
  for (uint64_t id = 1; id <= 3; ++id) {
    const ibv_wc flushed = a_.Await();
    EXPECT_EQ(flushed.wr_id, id);
    EXPECT_EQ(flushed.status, IBV_WC_WR_FLUSH_ERR);
  }
  EXPECT_EQ(a_.Do(Datagram(address.get(), 1)), IBV_WC_WR_FLUSH_ERR);
}

INSTANTIATE_TEST_SUITE_P(Types, Transition, testing::Values(IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD),
                         testing::PrintToStringParamName());

using Attributes = TwoEndpoints;

TEST_F(Attributes, AQueryReturnsWhatWasSet) {
  a_.attributes.sq_psn = 77;
  a_.attributes.timeout = 17;
  a_.attributes.retry_cnt = 3;
  Connect();
  ibv_qp_attr now{};
  ibv_qp_init_attr creation{};
  ASSERT_EQ(ibv_query_qp(a_.qp.get(), &now, IBV_QP_STATE | IBV_QP_AV | IBV_QP_CAP, &creation), 0);
  EXPECT_EQ(now.sq_psn, 77);
  EXPECT_EQ(now.timeout, 17);
  EXPECT_EQ(now.retry_cnt, 3);
  EXPECT_EQ(now.path_mtu, IBV_MTU_1024);
  EXPECT_EQ(now.dest_qp_num, b_.qp->qp_num);
  EXPECT_EQ(now.ah_attr.grh.dgid.global.interface_id, device_b_.gid.global.interface_id);
  EXPECT_GE(creation.cap.max_send_wr, 64);
}

TEST_F(Attributes, ABadValueChangesNothing) {
  a_.Create();
  a_.attributes.port_num = 2;
  EXPECT_EQ(a_.Modify(IBV_QPS_INIT, a_.RequiredMask(IBV_QPS_INIT)), EINVAL);
  a_.attributes.port_num = 1;
  ASSERT_EQ(a_.Modify(IBV_QPS_INIT, a_.RequiredMask(IBV_QPS_INIT)), 0);
  a_.attributes.ah_attr.port_num = 1;
  EXPECT_EQ(a_.Modify(IBV_QPS_RTR, a_.RequiredMask(IBV_QPS_RTR)), EINVAL) << "RoCE needs a GRH";
  EXPECT_EQ(a_.State(), IBV_QPS_INIT);
}

TEST_F(Attributes, ADrainedQueueKeepsItsSendsUntilItIsReadyAgain) {
  if (IsBare()) GTEST_SKIP() << "SoftRoCE never finishes draining an empty queue";
  Connect();
  a_.attributes.en_sqd_async_notify = 1;
  ASSERT_EQ(a_.Modify(IBV_QPS_SQD, IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
  EXPECT_EQ(device_a_.NextEvent().value().event_type, IBV_EVENT_SQ_DRAINED);
  ASSERT_EQ(a_.Post(Request(IBV_WR_RDMA_WRITE, *target_.region), {source_.All()}), 0);
  EXPECT_TRUE(a_.StaysQuiet());
  ASSERT_EQ(a_.Modify(IBV_QPS_RTS), 0);
  EXPECT_EQ(a_.Await().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(HasPattern(target_.bytes, 1));
}

}  // namespace
}  // namespace freeflow::test
