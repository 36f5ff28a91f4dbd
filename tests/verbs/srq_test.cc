// Shared receive queues.

#include "tests/verbs/fixture.h"

namespace freeflow::test {
namespace {

class Srq : public TwoEndpoints {
 protected:
  Srq() { b_.srq = device_b_.CreateSrq(8); }

  void Supply(uint64_t count) {
    for (; count > 0; --count, ++supplied_) {
      ASSERT_EQ(PostSharedReceive(b_.srq.get(), supplied_, target_.Entry(supplied_ * 100, 100)), 0);
    }
  }
  ibv_wc Deliver(const Endpoint& from, const Endpoint& to) {
    EXPECT_EQ(from.Do(Request(IBV_WR_SEND), {source_.Entry(0, 100)}), IBV_WC_SUCCESS);
    return to.Await();
  }
  uint32_t Limit() const {
    ibv_srq_attr attributes{};
    EXPECT_EQ(ibv_query_srq(b_.srq.get(), &attributes), 0);
    return attributes.srq_limit;
  }

  uint64_t supplied_ = 0;
};

TEST_F(Srq, ItsQpsTakeReceivesInTurn) {
  Connect();
  Endpoint other_a(device_a_);
  Endpoint other_b(device_b_);
  other_b.srq = b_.srq;
  test::Connect(other_a, other_b);
  for (uint64_t id = 0; id < 40; ++id) {
    if (id % 8 == 0) Supply(8);
    const Endpoint& to = id % 3 == 0 ? other_b : b_;
    const ibv_wc received = Deliver(id % 3 == 0 ? other_a : a_, to);
    EXPECT_EQ(received.wr_id, id);
    EXPECT_EQ(received.qp_num, to.qp->qp_num);
    EXPECT_TRUE(HasPattern(target_.Part(id * 100, 100), 1));
  }
}

TEST_F(Srq, ServesDatagrams) {
  Connect(IBV_QPT_UD);
  Supply(1);
  const Owned<ibv_ah> address = device_a_.CreateAddress(device_b_.gid);
  EXPECT_EQ(a_.Do(Datagram(address.get(), b_.qp->qp_num), {source_.Entry(0, 60)}), IBV_WC_SUCCESS);
  EXPECT_EQ(b_.Await().byte_len, 100);
  EXPECT_TRUE(HasPattern(target_.Part(kGrhBytes, 60), 1));
}

TEST_F(Srq, ASendWaitsWhileItIsEmpty) {
  Connect();
  a_.Post(Request(IBV_WR_SEND));
  EXPECT_TRUE(a_.StaysQuiet());
  Supply(1);
  EXPECT_EQ(a_.Await().status, IBV_WC_SUCCESS);
}

TEST_F(Srq, RaisesOneEventWhenFewerThanTheLimitAreLeft) {
  Connect();
  Supply(5);
  ibv_srq_attr limit{.srq_limit = 3};
  ASSERT_EQ(ibv_modify_srq(b_.srq.get(), &limit, IBV_SRQ_LIMIT), 0);
  for (int i = 0; i < 2; ++i) Deliver(a_, b_);
  EXPECT_EQ(Limit(), 3);
  for (int i = 0; i < 2; ++i) Deliver(a_, b_);
  const ibv_async_event event = device_b_.NextEvent().value();
  EXPECT_EQ(event.event_type, IBV_EVENT_SRQ_LIMIT_REACHED);
  EXPECT_EQ(event.element.srq, b_.srq.get());
  EXPECT_EQ(Limit(), 0);
  EXPECT_FALSE(device_b_.NextEvent({}));
}

TEST_F(Srq, AFailedQpLeavesTheReceivesToOthers) {
  Connect();
  Supply(2);
  ASSERT_EQ(b_.Modify(IBV_QPS_ERR), 0);
  EXPECT_EQ(device_b_.NextEvent().value().event_type, IBV_EVENT_QP_LAST_WQE_REACHED);
  EXPECT_TRUE(b_.StaysQuiet());
  Reconnect();
  EXPECT_EQ(Deliver(a_, b_).wr_id, 0);
}

TEST_F(Srq, GrowsAndKeepsItsReceives) {
  Connect();
  Supply(8);
  Deliver(a_, b_);
  ibv_srq_attr size{.max_wr = 64};
  ASSERT_EQ(ibv_modify_srq(b_.srq.get(), &size, IBV_SRQ_MAX_WR), 0);
  Supply(50);
  for (uint64_t id = 1; id < supplied_; ++id) EXPECT_EQ(Deliver(a_, b_).wr_id, id);
}

}  // namespace
}  // namespace freeflow::test
