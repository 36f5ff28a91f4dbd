// Memory that a driver exports, as a GPU's does. On the model card a memfd stands for it.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/verbs/fixture.h"

namespace freeflow::test {
namespace {

class DmaBuf : public TwoEndpoints {
 protected:
  static constexpr uint64_t kOffset = 4096;
  static constexpr uint64_t kGpuAddress = 0x7e00'0000'0000;  // where the program has no mapping

  DmaBuf() {
    Require(ftruncate(fd_, kOffset + kBytes) == 0, "the dma-buf");
    exported_ = {static_cast<std::byte*>(
                     mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd_, kOffset)),
                 kBytes};
  }
  ~DmaBuf() override {
    munmap(exported_.data(), kBytes);
    close(fd_);
  }

  // As NCCL finds the function.
  static ibv_mr* Register(const Device& device, int fd, size_t length = kBytes) {
    void* library = dlopen("libibverbs.so.1", RTLD_NOW);
    const auto verb = reinterpret_cast<decltype(&ibv_reg_dmabuf_mr)>(
        dlvsym(library, "ibv_reg_dmabuf_mr", "IBVERBS_1.12"));
    return verb(device.pd.get(), kOffset, length, kGpuAddress, fd,
                kFullAccess | IBV_ACCESS_RELAXED_ORDERING);
  }
  Owned<ibv_mr> RegisterAndClose(const Device& device) const {
    const int fd = dup(fd_);
    Owned<ibv_mr> region = Own(Register(device, fd), ibv_dereg_mr, "registering a dma-buf");
    close(fd);
    return region;
  }
  bool IsOffered() const { return IsOnVerbsDevice() && !IsOnSoftRoce() && !IsInGuest(); }

  int fd_ = memfd_create("dma-buf", MFD_CLOEXEC);
  std::span<std::byte> exported_;
};

TEST_F(DmaBuf, NcclsProbeTellsWhetherTheDeviceOffersIt) {
  EXPECT_EQ(Register(device_a_, -1, 0), nullptr);
  EXPECT_EQ(errno, IsOffered() ? EBADF : EOPNOTSUPP);
}

class OfferedDmaBuf : public DmaBuf {
 protected:
  void SetUp() override {
    if (!IsOffered()) GTEST_SKIP() << "only a ConnectX takes a dma-buf";
  }
};

TEST_F(OfferedDmaBuf, IsTheTargetOfWritesReadsAndSends) {
  Connect();
  const Owned<ibv_mr> region = RegisterAndClose(device_b_);
  ASSERT_EQ(a_.Do(Request(IBV_WR_RDMA_WRITE, 0, kGpuAddress, region->rkey), {source_.All()}),
            IBV_WC_SUCCESS);
  EXPECT_TRUE(HasPattern(exported_, 1));

  FillPattern(exported_, 2);
  ASSERT_EQ(a_.Do(Request(IBV_WR_RDMA_READ, 0, kGpuAddress, region->rkey), {source_.All()}),
            IBV_WC_SUCCESS);
  EXPECT_TRUE(HasPattern(source_.bytes, 2));

  FillPattern(source_.bytes, 3);
  b_.PostReceive(1, {{kGpuAddress, kBytes, region->lkey}});
  ASSERT_EQ(a_.Do(Request(IBV_WR_SEND), {source_.All()}), IBV_WC_SUCCESS);
  EXPECT_EQ(b_.Await().byte_len, kBytes);
  EXPECT_TRUE(HasPattern(exported_, 3));
  EXPECT_EQ(a_.Do(Request(IBV_WR_RDMA_WRITE, 0, kGpuAddress + 1, region->rkey), {source_.All()}),
            IBV_WC_REM_ACCESS_ERR);
}

// From the second on, the router would copy a short message itself if the region were ordinary.
TEST_F(OfferedDmaBuf, IsTheSourceOfShortAndLongWrites) {
  Connect();
  const Owned<ibv_mr> region = RegisterAndClose(device_a_);
  for (const uint32_t length : {8, 16, 64, 4096}) {
    FillPattern(exported_.first(length), length);
    ASSERT_EQ(
        a_.Do(Request(IBV_WR_RDMA_WRITE, *target_.region), {{kGpuAddress, length, region->lkey}}),
        IBV_WC_SUCCESS);
    EXPECT_TRUE(HasPattern(target_.Part(0, length), length));
  }
}

TEST_F(OfferedDmaBuf, MustBeOneAndHoldTheRange) {
  EXPECT_EQ(Register(device_a_, fd_, kBytes + 1), nullptr);
  EXPECT_EQ(errno, EINVAL);
  EXPECT_EQ(Register(device_a_, STDOUT_FILENO), nullptr);
  EXPECT_EQ(errno, EINVAL);
}

TEST_F(OfferedDmaBuf, FailsADatagramThatNamesIt) {
  Connect(IBV_QPT_UD);
  const Owned<ibv_mr> region = RegisterAndClose(device_a_);
  const Owned<ibv_ah> address = device_a_.CreateAddress(device_b_.gid);
  EXPECT_EQ(a_.Do(Datagram(address.get(), b_.qp->qp_num), {{kGpuAddress, 64, region->lkey}}),
            IBV_WC_LOC_PROT_ERR);
}

}  // namespace
}  // namespace freeflow::test
