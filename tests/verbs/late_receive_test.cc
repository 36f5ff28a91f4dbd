// A receive that is posted just before its message is sent is in time, even if nothing retries.
#include "tests/verbs/fixture.h"

namespace freeflow::test {
namespace {

class LateReceive : public TwoEndpoints {
 protected:
  void Try(ibv_qp_type type, uint64_t times) {
    a_.attributes.rnr_retry = 0;
    Connect(type);
    const Owned<ibv_ah> address = device_a_.CreateAddress(device_b_.gid);
    for (uint64_t id = 0; id < times; ++id) {
      b_.srq ? PostSharedReceive(b_.srq.get(), id, target_.All())
             : b_.PostReceive(id, {target_.All()});
      ASSERT_EQ(a_.Do(Datagram(address.get(), b_.qp->qp_num)), IBV_WC_SUCCESS) << id;
      ASSERT_EQ(b_.Await().wr_id, id);
    }
  }
};

TEST_F(LateReceive, OnRcWithNoRetries) {
  Try(IBV_QPT_RC, 20'000);
  EXPECT_EQ(a_.Do(Request(IBV_WR_SEND)), IBV_WC_RNR_RETRY_EXC_ERR)
      << "none was posted for this one";
}

TEST_F(LateReceive, OnUc) { Try(IBV_QPT_UC, 20'000); }

TEST_F(LateReceive, OnUd) { Try(IBV_QPT_UD, 20'000); }

TEST_F(LateReceive, OnAnSrq) {
  b_.srq = device_b_.CreateSrq(4);
  Try(IBV_QPT_RC, 2000);
}

}  // namespace
}  // namespace freeflow::test
