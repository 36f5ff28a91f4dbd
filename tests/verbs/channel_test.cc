// Completion channels.
#include "tests/verbs/fixture.h"

namespace freeflow::test {
namespace {

constexpr std::chrono::milliseconds kBriefly{50};

class Channel : public TwoEndpoints {
 protected:
  Channel() {
    b_.cq = device_b_.CreateCq(4096, channel_.get());
    Connect();
  }
  ~Channel() override {
    b_.qp.reset();
    b_.cq.reset();
  }

  void Deliver(int flags = 0) {
    b_.PostReceive(1, {target_.All()});
    ibv_send_wr request = Request(IBV_WR_SEND);
    request.send_flags |= flags;
    ASSERT_EQ(a_.Do(request, {source_.Entry(0, 8)}), IBV_WC_SUCCESS);
    ASSERT_EQ(b_.Await().status, IBV_WC_SUCCESS);
  }

  ibv_cq* TakeEvent() {
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    if (!IsReadable(channel_->fd) || ibv_get_cq_event(channel_.get(), &cq, &context) != 0)
      return nullptr;
    ibv_ack_cq_events(cq, 1);
    return cq;
  }

  Owned<ibv_comp_channel> channel_ =
      Own(ibv_create_comp_channel(device_b_.context.get()), ibv_destroy_comp_channel, "channel");
};

TEST_F(Channel, OneArmingGivesOneEventForALaterCompletion) {
  Deliver();
  ibv_req_notify_cq(b_.cq.get(), 0);
  EXPECT_FALSE(IsReadable(channel_->fd, kBriefly));
  Deliver();
  Deliver();
  EXPECT_EQ(TakeEvent(), b_.cq.get());
  EXPECT_FALSE(IsReadable(channel_->fd, kBriefly));
}

TEST_F(Channel, ACompletionBetweenTheLastPollAndTheArmingGivesAnEvent) {
  if (IsBare()) GTEST_SKIP() << "SoftRoCE does not check for this";
  ibv_wc completion{};
  ASSERT_EQ(ibv_poll_cq(b_.cq.get(), 1, &completion), 0);
  b_.PostReceive(1, {target_.All()});
  ASSERT_EQ(a_.Do(Request(IBV_WR_SEND), {source_.Entry(0, 8)}), IBV_WC_SUCCESS);
  b_.State();  // a round trip, so that the receive has completed
  ibv_req_notify_cq(b_.cq.get(), 0);
  EXPECT_EQ(TakeEvent(), b_.cq.get());
  EXPECT_FALSE(IsReadable(channel_->fd, kBriefly));
  EXPECT_EQ(b_.Await().status, IBV_WC_SUCCESS);
}

TEST_F(Channel, ArmingForSolicitedIgnoresOtherMessages) {
  if (IsOnSoftRoce() && !IsBare())
    GTEST_SKIP() << "SoftRoCE does not tell the router which messages are solicited";
  ibv_req_notify_cq(b_.cq.get(), 1);
  Deliver();
  EXPECT_FALSE(IsReadable(channel_->fd, kBriefly));
  Deliver(IBV_SEND_SOLICITED);
  EXPECT_EQ(TakeEvent(), b_.cq.get());
}

TEST_F(Channel, ManyUnreadEventsAreAllKept) {
  constexpr int kEvents = 1000;
  for (int i = 0; i < kEvents; ++i) {
    ibv_req_notify_cq(b_.cq.get(), 0);
    Deliver();
    b_.State();  // a round trip, so that this event is out before the next arming
  }
  for (int i = 0; i < kEvents; ++i) ASSERT_EQ(TakeEvent(), b_.cq.get()) << i;
  EXPECT_FALSE(IsReadable(channel_->fd, kBriefly));
}

TEST_F(Channel, DestroyingACqWithdrawsItsUnreadEventsAndNoOthers) {
  Endpoint other(device_b_);
  other.cq = device_b_.CreateCq(16, channel_.get());
  other.Create();
  other.Connect(device_b_.gid, other.qp->qp_num);
  ibv_req_notify_cq(b_.cq.get(), 0);
  Deliver();
  ibv_req_notify_cq(other.cq.get(), 0);
  ASSERT_EQ(other.Do(Request(IBV_WR_RDMA_WRITE)), IBV_WC_SUCCESS);

  b_.qp.reset();
  b_.cq.reset();
  EXPECT_EQ(TakeEvent(), other.cq.get());
  EXPECT_FALSE(IsReadable(channel_->fd, kBriefly));
}

}  // namespace
}  // namespace freeflow::test
