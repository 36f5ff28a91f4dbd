// Datagrams and multicast.
#include <cstring>

#include "tests/verbs/fixture.h"

namespace freeflow::test {
namespace {

class Ud : public TwoEndpoints {
 protected:
  static constexpr uint32_t kMulticastQpn = 0xffffff;

  Ud() { Connect(IBV_QPT_UD); }

  ibv_wc_status Send(uint32_t length, uint32_t qkey = kQkey) {
    return a_.Do(Datagram(to_b_.get(), b_.qp->qp_num, qkey), {source_.Entry(0, length)});
  }

  Owned<ibv_ah> to_b_ = device_a_.CreateAddress(device_b_.gid);
};

TEST_F(Ud, ADatagramComesAfterAGrhThatNamesItsSender) {
  b_.PostReceive(1, {target_.Entry(0, 30), target_.Entry(30, 2000)});
  ibv_send_wr request = Datagram(to_b_.get(), b_.qp->qp_num);
  request.opcode = IBV_WR_SEND_WITH_IMM;
  request.imm_data = 77;
  ASSERT_EQ(a_.Do(request, {source_.Entry(0, 5), source_.Entry(5, 995)}), IBV_WC_SUCCESS);
  ibv_wc received = b_.Await();
  EXPECT_EQ(received.byte_len, kGrhBytes + 1000);
  EXPECT_EQ(received.src_qp, a_.qp->qp_num);
  EXPECT_EQ(received.imm_data, 77);
  EXPECT_EQ(received.wc_flags & (IBV_WC_GRH | IBV_WC_WITH_IMM), IBV_WC_GRH | IBV_WC_WITH_IMM);
  EXPECT_TRUE(HasPattern(target_.Part(kGrhBytes, 1000), 1));
  EXPECT_TRUE(AllAre(target_.Part(kGrhBytes + 1000, 1000), 0));
  EXPECT_EQ(std::memcmp(&target_.bytes[32], &device_a_.gid.raw[12], 4), 0);

  const auto back = Own(ibv_create_ah_from_wc(device_b_.pd.get(), &received,
                                              reinterpret_cast<ibv_grh*>(target_.bytes.data()), 1),
                        ibv_destroy_ah, "answering");
  a_.PostReceive(2, {source_.All()});
  ASSERT_EQ(b_.Do(Datagram(back.get(), received.src_qp)), IBV_WC_SUCCESS);
  EXPECT_EQ(a_.Await().byte_len, kGrhBytes);
}

TEST_F(Ud, WhatCannotBeDeliveredIsDroppedAndBothEndsGoOn) {
  EXPECT_EQ(Send(1), IBV_WC_SUCCESS) << "no receive";
  EXPECT_TRUE(b_.StaysQuiet());
  b_.PostReceive(1, {target_.All()});
  EXPECT_EQ(Send(2, kQkey + 1), IBV_WC_SUCCESS);
  EXPECT_EQ(Send(4097), IBV_WC_SUCCESS) << "longer than the MTU";
  EXPECT_EQ(a_.Do(Datagram(to_b_.get(), 0xabcdef)), IBV_WC_SUCCESS);
  EXPECT_EQ(Send(4096), IBV_WC_SUCCESS);
  EXPECT_EQ(b_.Await().byte_len, kGrhBytes + 4096);
}

TEST_F(Ud, ABadLkeyFailsTheSend) {
  ExpectLocalFailure(a_.Do(Datagram(to_b_.get(), b_.qp->qp_num), {target_.Entry(0, 8)}),
                     IBV_WC_LOC_PROT_ERR);
}

TEST_F(Ud, AnAddressHandleKeepsItsPdBusy) {
  ibv_pd* pd = ibv_alloc_pd(device_a_.context.get());
  ibv_ah* address = ibv_create_ah(pd, &a_.attributes.ah_attr);
  ASSERT_NE(address, nullptr);
  EXPECT_EQ(ibv_dealloc_pd(pd), EBUSY);
  EXPECT_EQ(ibv_destroy_ah(address), 0);
  EXPECT_EQ(ibv_dealloc_pd(pd), 0);
}

TEST_F(Ud, EachMemberOfAGroupGetsOneCopy) {
  Endpoint second(device_b_);
  second.init.qp_type = IBV_QPT_UD;
  second.Create();
  second.Connect({}, 0);
  const ibv_gid group{.raw = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 239, 1, 2, 3}};
  for (const Endpoint* member : {&b_, &b_, &second})
    ASSERT_EQ(ibv_attach_mcast(member->qp.get(), &group, 0), 0);
  EXPECT_EQ(ibv_destroy_qp(second.qp.get()), EBUSY);
  if (!IsBare()) {  // the guest's SoftRoCE does not loop a group's datagrams back
    const Owned<ibv_ah> to_group = device_a_.CreateAddress(group);
    for (int i = 0; i < 2; ++i) b_.PostReceive(1, {target_.Entry(0, 1000)});
    second.PostReceive(1, {target_.Entry(1000, 1000)});
    ASSERT_EQ(a_.Do(Datagram(to_group.get(), kMulticastQpn), {source_.Entry(0, 100)}),
              IBV_WC_SUCCESS);
    for (const Endpoint* member : {&b_, &second}) EXPECT_EQ(member->Await().src_qp, a_.qp->qp_num);
    for (const size_t at : {0, 1000}) EXPECT_TRUE(HasPattern(target_.Part(at + kGrhBytes, 100), 1));
    EXPECT_TRUE(b_.StaysQuiet());
  }
  for (const Endpoint* member : {&b_, &second})
    EXPECT_EQ(ibv_detach_mcast(member->qp.get(), &group, 0), 0);
  EXPECT_EQ(ibv_detach_mcast(b_.qp.get(), &group, 0), EINVAL);
}

}  // namespace
}  // namespace freeflow::test
