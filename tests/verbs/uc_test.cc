// Unreliable connections.

#include "tests/verbs/fixture.h"

namespace freeflow::test {
namespace {

using Uc = TwoEndpoints;

TEST_F(Uc, CarriesSendsAndWrites) {
  Connect(IBV_QPT_UC);
  for (const ibv_wr_opcode opcode :
       {IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE_WITH_IMM}) {
    std::ranges::fill(target_.bytes, std::byte{0});
    b_.PostReceive(1, {target_.All()});
    EXPECT_EQ(a_.Do(Request(opcode, *target_.region), {source_.All()}), IBV_WC_SUCCESS);
    EXPECT_EQ(b_.Await().byte_len, kBytes);
    EXPECT_TRUE(HasPattern(target_.bytes, 1));
  }
}

TEST_F(Uc, WhatCannotBeDeliveredIsDroppedAndBothEndsGoOn) {
  Connect(IBV_QPT_UC);
  EXPECT_EQ(a_.Do(Request(IBV_WR_SEND), {source_.Entry(0, 1)}), IBV_WC_SUCCESS);
  EXPECT_EQ(a_.Do(Request(IBV_WR_RDMA_WRITE, 0, 8, target_.region->rkey), {source_.Entry(0, 2)}),
            IBV_WC_SUCCESS);
  EXPECT_TRUE(b_.StaysQuiet());
  b_.PostReceive(1, {target_.All()});
  EXPECT_EQ(a_.Do(Request(IBV_WR_SEND), {source_.Entry(0, 3)}), IBV_WC_SUCCESS);
  EXPECT_EQ(b_.Await().byte_len, 3);
  b_.qp.reset();
  EXPECT_EQ(a_.Do(Request(IBV_WR_SEND)), IBV_WC_SUCCESS);
}

TEST_F(Uc, HasNoRead) {
  Connect(IBV_QPT_UC);
  ExpectLocalFailure(a_.Do(Request(IBV_WR_RDMA_READ, *target_.region), {source_.All()}),
                     IBV_WC_LOC_QP_OP_ERR);
  EXPECT_TRUE(HasPattern(source_.bytes, 1));
}

}  // namespace
}  // namespace freeflow::test
