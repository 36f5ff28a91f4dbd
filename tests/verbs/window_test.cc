// Memory windows.

#include "tests/verbs/fixture.h"

namespace freeflow::test {
namespace {

class Window : public TwoEndpoints {
 protected:
  static constexpr size_t kStart = 1000;
  static constexpr size_t kLength = 100;

  Window() { Connect(); }

  // Over kLength bytes of the target, from kStart on.
  ibv_wc_status Bind(unsigned access = IBV_ACCESS_REMOTE_WRITE) {
    const ibv_mw_bind_info binding{region_.get(), target_.Address(kStart), kLength, access};
    if (window_->type == IBV_MW_TYPE_1) {
      ibv_mw_bind bind{0, IBV_SEND_SIGNALED, binding};
      EXPECT_EQ(ibv_bind_mw(b_.qp.get(), window_.get(), &bind), 0);
      key_ = window_->rkey;
      return b_.Await().status;
    }
    ibv_send_wr request = Request(IBV_WR_BIND_MW);
    key_ = ibv_inc_rkey(key_);
    request.bind_mw = {window_.get(), key_, binding};
    const ibv_wc_status status = b_.Do(request);
    window_->rkey = key_;
    return status;
  }
  void Allocate(ibv_mw_type type) {
    window_ = Own(ibv_alloc_mw(device_b_.pd.get(), type), ibv_dealloc_mw, "window");
    key_ = window_->rkey;
  }
  ibv_wc_status Write(uint32_t key, size_t offset = kStart) {
    return a_.Do(Request(IBV_WR_RDMA_WRITE, 0, target_.Address(offset), key),
                 {source_.Entry(0, kLength)});
  }

  Owned<ibv_mr> region_ =
      device_b_.Register(target_.bytes, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
  Owned<ibv_mw> window_;
  uint32_t key_ = 0;
};

TEST_F(Window, EitherTypeGivesItsOwnRights) {
  for (const ibv_mw_type type : {IBV_MW_TYPE_1, IBV_MW_TYPE_2}) {
    Allocate(type);
    Reconnect();
    std::ranges::fill(target_.bytes, std::byte{0});
    ASSERT_EQ(Bind(), IBV_WC_SUCCESS);
    EXPECT_EQ(Write(key_), IBV_WC_SUCCESS);
    EXPECT_TRUE(HasPattern(target_.Part(kStart, kLength), 1));
    EXPECT_EQ(
        a_.Do(Request(IBV_WR_RDMA_READ, 0, target_.Address(kStart), key_), {source_.Entry(0, 8)}),
        IBV_WC_REM_ACCESS_ERR);
  }
}

TEST_F(Window, ItsKeyReachesNothingOutsideIt) {
  if (IsOnSoftRoce()) GTEST_SKIP() << "SoftRoCE checks only the bounds of a window's region";
  Allocate(IBV_MW_TYPE_1);
  ASSERT_EQ(Bind(), IBV_WC_SUCCESS);
  EXPECT_EQ(Write(key_, kStart + 1), IBV_WC_REM_ACCESS_ERR);
  EXPECT_TRUE(AllAre(target_.bytes, 0));
}

TEST_F(Window, ANewBindingEndsTheOldKey) {
  Allocate(IBV_MW_TYPE_1);
  ASSERT_EQ(Bind(), IBV_WC_SUCCESS);
  const uint32_t old_key = key_;
  EXPECT_EQ(Write(old_key), IBV_WC_SUCCESS);
  ASSERT_EQ(Bind(), IBV_WC_SUCCESS);
  EXPECT_EQ(Write(key_), IBV_WC_SUCCESS);
  EXPECT_EQ(Write(old_key), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Window, ALocalInvalidationEndsTheKeyAndAllowsAnotherBind) {
  Allocate(IBV_MW_TYPE_2);
  for (int round = 0; round < 2; ++round) {
    ASSERT_EQ(Bind(), IBV_WC_SUCCESS);
    EXPECT_EQ(Write(key_), IBV_WC_SUCCESS);
    ibv_send_wr invalidate = Request(IBV_WR_LOCAL_INV);
    invalidate.invalidate_rkey = key_;
    EXPECT_EQ(b_.Do(invalidate), IBV_WC_SUCCESS);
  }
  EXPECT_EQ(Write(key_), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Window, OnlyTheQpThatBoundItCanInvalidateIt) {
  if (IsBare()) GTEST_SKIP() << "SoftRoCE does not check for this";
  Allocate(IBV_MW_TYPE_2);
  ASSERT_EQ(Bind(), IBV_WC_SUCCESS);
  Endpoint other(device_b_);
  Endpoint its_peer(device_a_);
  test::Connect(other, its_peer);
  ibv_send_wr invalidate = Request(IBV_WR_LOCAL_INV);
  invalidate.invalidate_rkey = key_;
  EXPECT_EQ(other.Do(invalidate), IBV_WC_MW_BIND_ERR);
  EXPECT_EQ(Write(key_), IBV_WC_SUCCESS);
}

TEST_F(Window, ASendWithInvalidateEndsTheKeyAndNamesIt) {
  Allocate(IBV_MW_TYPE_2);
  ASSERT_EQ(Bind(), IBV_WC_SUCCESS);
  b_.PostReceive(1, {target_.All()});
  ibv_send_wr send = Request(IBV_WR_SEND_WITH_INV);
  send.invalidate_rkey = key_;
  EXPECT_EQ(a_.Do(send, {source_.Entry(0, 8)}), IBV_WC_SUCCESS);
  const ibv_wc received = b_.Await();
  // SoftRoCE passes on the kernel's own value of this flag.
  EXPECT_NE(received.wc_flags & (IsBare() ? IBV_WC_IP_CSUM_OK : IBV_WC_WITH_INV), 0);
  EXPECT_EQ(received.invalidated_rkey, key_);
  EXPECT_EQ(Write(key_), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Window, ABoundWindowOfType2CannotBeBoundAgain) {
  Allocate(IBV_MW_TYPE_2);
  ASSERT_EQ(Bind(), IBV_WC_SUCCESS);
  ExpectLocalFailure(Bind(), IBV_WC_MW_BIND_ERR);
}

TEST_F(Window, OneThatIsNotBoundCannotBeInvalidated) {
  if (IsBare()) GTEST_SKIP() << "SoftRoCE does not check for this";
  Allocate(IBV_MW_TYPE_2);
  ibv_send_wr invalidate = Request(IBV_WR_LOCAL_INV);
  invalidate.invalidate_rkey = key_;
  EXPECT_EQ(b_.Do(invalidate), IBV_WC_LOC_QP_OP_ERR);
}

TEST_F(Window, ARegionWithoutTheRightTakesNone) {
  region_ = target_.region;
  Allocate(IBV_MW_TYPE_1);
  ExpectLocalFailure(Bind(), IBV_WC_MW_BIND_ERR);
}

TEST_F(Window, ItsRegionIsBusyUntilItGoes) {
  Allocate(IBV_MW_TYPE_1);
  ASSERT_EQ(Bind(), IBV_WC_SUCCESS);
  EXPECT_EQ(ibv_dereg_mr(region_.get()), IsBare() ? EINVAL : EBUSY);
  window_.reset();
  EXPECT_EQ(Write(key_), IBV_WC_REM_ACCESS_ERR);
}

}  // namespace
}  // namespace freeflow::test
