// Regions that change, and regions that are empty.

#include "tests/verbs/fixture.h"

namespace freeflow::test {
namespace {

class RegionChange : public TwoEndpoints {
 protected:
  void SetUp() override {
    if (IsBare()) GTEST_SKIP() << "the rxe provider lacks this";
    Connect();
  }
  ibv_wc_status WriteTo(uint64_t address, uint32_t key, size_t length = kBytes) {
    Reconnect();
    return a_.Do(Request(IBV_WR_RDMA_WRITE, 0, address, key), {source_.Entry(0, length)});
  }
  int Change(int flags, ibv_pd* pd, std::span<std::byte> memory, int access) const {
    return ibv_rereg_mr(target_.region.get(), flags, pd, memory.data(), memory.size(), access);
  }

  ibv_mr& region_ = *target_.region;
};

TEST_F(RegionChange, NewMemoryTakesTheWritesAndTheOldIsOutOfReach) {
  std::vector<std::byte> other(kBytes);
  const uint32_t old_key = region_.rkey;
  ASSERT_EQ(Change(IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, other, 0), 0);
  EXPECT_EQ(region_.addr, other.data());
  EXPECT_EQ(WriteTo(reinterpret_cast<uint64_t>(other.data()), region_.rkey), IBV_WC_SUCCESS);
  EXPECT_TRUE(HasPattern(other, 1));
  EXPECT_EQ(region_.rkey, old_key);
  EXPECT_EQ(WriteTo(target_.Address(), old_key), IBV_WC_REM_ACCESS_ERR);
  EXPECT_TRUE(AllAre(target_.bytes, 0));
  target_.region.reset();
}

TEST_F(RegionChange, RightsAndThePdChangeByThemselves) {
  ASSERT_EQ(Change(IBV_REREG_MR_CHANGE_ACCESS, nullptr, {}, IBV_ACCESS_LOCAL_WRITE), 0);
  EXPECT_EQ(WriteTo(target_.Address(), region_.rkey), IBV_WC_REM_ACCESS_ERR);
  const Owned<ibv_pd> other = Own(ibv_alloc_pd(device_b_.context.get()), ibv_dealloc_pd, "PD");
  ASSERT_EQ(
      Change(IBV_REREG_MR_CHANGE_ACCESS | IBV_REREG_MR_CHANGE_PD, other.get(), {}, kFullAccess), 0);
  EXPECT_EQ(WriteTo(target_.Address(), region_.rkey), IBV_WC_REM_ACCESS_ERR);
  ASSERT_EQ(Change(IBV_REREG_MR_CHANGE_PD, device_b_.pd.get(), {}, 0), 0);
  EXPECT_EQ(WriteTo(target_.Address(), region_.rkey), IBV_WC_SUCCESS);
  EXPECT_TRUE(HasPattern(target_.bytes, 1));
}

TEST_F(RegionChange, AConnectedPeerGoesOnWithTheKeyThatItHasUsed) {
  const ibv_send_wr write = Request(IBV_WR_RDMA_WRITE, 0, target_.Address(), region_.rkey);
  for (int i = 0; i < 10; ++i) {
    ASSERT_EQ(a_.Do(write, {source_.Entry(0, kBytes)}), IBV_WC_SUCCESS);
    ASSERT_EQ(Change(IBV_REREG_MR_CHANGE_ACCESS, nullptr, {}, kFullAccess), 0);
  }
  ASSERT_EQ(Change(IBV_REREG_MR_CHANGE_ACCESS, nullptr, {}, IBV_ACCESS_LOCAL_WRITE), 0);
  EXPECT_EQ(a_.Do(write, {source_.Entry(0, kBytes)}), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(RegionChange, OneThatFailsLeavesTheRegionAsItWas) {
  EXPECT_EQ(Change(IBV_REREG_MR_CHANGE_ACCESS, nullptr, {}, IBV_ACCESS_REMOTE_WRITE),
            IBV_REREG_MR_ERR_CMD);
  EXPECT_EQ(errno, EINVAL);
  EXPECT_EQ(WriteTo(target_.Address(), region_.rkey), IBV_WC_SUCCESS);
}

TEST_F(RegionChange, AnEmptyRegionServesEmptyRequestsAndNoByte) {
  const size_t offset = target_.Address() % 4096 == 0 ? 8 : 0;
  const Owned<ibv_mr> empty = device_b_.Register(target_.Part(offset, 0));
  EXPECT_EQ(WriteTo(target_.Address(offset), empty->rkey, 0), IBV_WC_SUCCESS);
  EXPECT_EQ(WriteTo(target_.Address(offset), empty->rkey, 1), IBV_WC_REM_ACCESS_ERR);
  EXPECT_TRUE(AllAre(target_.bytes, 0));
  EXPECT_EQ(ibv_reg_mr(device_b_.pd.get(), nullptr, 0, 0), nullptr);
  EXPECT_EQ(errno, EINVAL);
}

TEST_F(RegionChange, TheFlushOfUcxNeedsNoRegionAndReadsNothing) {
  EXPECT_EQ(a_.Do(Request(IBV_WR_RDMA_READ, 0, 0, 0xff), {source_.Entry(0, 8)}), IBV_WC_SUCCESS);
  EXPECT_TRUE(HasPattern(source_.bytes, 1));
  EXPECT_EQ(a_.Do(Request(IBV_WR_RDMA_READ, 0, 8, 0xff), {source_.Entry(0, 8)}),
            IBV_WC_REM_ACCESS_ERR);
}

}  // namespace
}  // namespace freeflow::test
