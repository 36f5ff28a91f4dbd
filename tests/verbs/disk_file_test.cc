// MAP_SHARED files that are not in memory. On soft they are relayed, so every operation is tried.
#include "tests/verbs/io.h"

namespace freeflow::test {
namespace {

class DiskFile : public MemoryFixture, public testing::WithParamInterface<const char*> {
 protected:
  static constexpr size_t kSize = 300'000;

  // Bare SoftRoCE refuses to write to a file whose file system tracks dirty pages
  // (writable_file_mapping_allowed), and so does FreeFlow on it.
  bool CanBeWritten() const {
    ibv_mr* region = ibv_reg_mr(device_b_.pd.get(), memory_.bytes.data(), kSize, kFullAccess);
    if (region != nullptr) return ibv_dereg_mr(region) == 0;
    EXPECT_TRUE(IsPinning() && errno == EFAULT);
    return false;
  }
  Owned<ibv_mr> RegisterForReading() const {
    return device_b_.Register(memory_.bytes, IBV_ACCESS_REMOTE_READ);
  }

  PatternFile file_{kSize, 1, GetParam()};
  Mapped memory_{kSize, MAP_SHARED, file_.fd};
};

TEST_P(DiskFile, IsServedByReadWhetherItIsOpenClosedOrUnlinked) {
  EXPECT_TRUE(RemoteHas(*RegisterForReading(), 1));
  file_.Close();
  EXPECT_TRUE(RemoteHas(*RegisterForReading(), 1));
  unlink(file_.path.c_str());
  EXPECT_TRUE(RemoteHas(*RegisterForReading(), 1));
}

TEST_P(DiskFile, ShowsLaterWritesToTheFileThroughAReadOnlyMapping) {
  const int fd = open(file_.path.c_str(), O_RDONLY);
  const Mapped view(kSize, MAP_SHARED, fd, PROT_READ);
  close(fd);
  const Owned<ibv_mr> region = device_b_.Register(view.bytes, IBV_ACCESS_REMOTE_READ);
  std::vector<std::byte> bytes(kSize);
  FillPattern(bytes, 2);
  ASSERT_EQ(pwrite(file_.fd, bytes.data(), kSize, 0), kSize);
  EXPECT_TRUE(RemoteHas(*region, 2));
}

TEST_P(DiskFile, IsRefusedPastItsEnd) {
  const Mapped longer(2 * kSize, MAP_SHARED, file_.fd);
  EXPECT_EQ(ibv_reg_mr(device_b_.pd.get(), longer.bytes.data(), 2 * kSize, 0), nullptr);
  EXPECT_EQ(errno, EFAULT);
}

TEST_P(DiskFile, KeepsItsRecordLocks) {
  const int other = open(file_.path.c_str(), O_RDWR);
  file_.Close();
  ASSERT_EQ(lockf(other, F_TLOCK, 0), 0);
  RegisterForReading();
  EXPECT_TRUE(InChild([&] { return lockf(other, F_TEST, 0) == -1; }));
  close(other);
}

TEST_P(DiskFile, StaysARegionsAfterItIsUnmapped) {
  const Owned<ibv_mr> region = RegisterForReading();
  ASSERT_NE(mmap(&memory_.bytes[kPage], 2 * kPage, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
            MAP_FAILED);
  ASSERT_EQ(mprotect(&memory_.bytes[4 * kPage], kPage, PROT_NONE), 0);
  EXPECT_TRUE(RemoteHas(*region, 1));
  ASSERT_EQ(munmap(memory_.bytes.data(), kSize), 0);
  memory_.bytes = {};
  EXPECT_TRUE(RemoteHas(*region, 1));
}

TEST_P(DiskFile, IsSentInOrderWithOtherMemory) {
  const Owned<ibv_mr> region = device_a_.Register(memory_.bytes, 0);
  Buffer to(device_b_, kSize + kBytes);
  ASSERT_EQ(b_.PostReceive(1, {to.All()}), 0);
  ASSERT_EQ(b_.PostReceive(2, {target_.All()}), 0);
  ASSERT_EQ(a_.Post(Request(IBV_WR_SEND), {EntryFor(*region), source_.All()}), 0);
  ASSERT_EQ(a_.Post(Request(IBV_WR_SEND), {source_.Entry(0, 8)}), 0);
  EXPECT_EQ(b_.Await().byte_len, kSize + kBytes);
  EXPECT_EQ(b_.Await().byte_len, 8);
  EXPECT_TRUE(HasPattern(to.Part(0, kSize), 1) && HasPattern(to.Part(kSize, kBytes), 1));
}

TEST_P(DiskFile, TakesWritesReceivesAndAtomics) {
  if (!CanBeWritten()) return;
  Exercise(memory_.bytes);
  const Owned<ibv_mr> region = device_b_.Register(memory_.bytes);
  EXPECT_TRUE(RemoteWrite(*region, 2) && file_.Has(kSize, 2));
  ASSERT_EQ(b_.PostReceive(1, {EntryFor(*region)}), 0);
  ASSERT_EQ(a_.Do(Request(IBV_WR_SEND), {source_.All()}), IBV_WC_SUCCESS);
  EXPECT_TRUE(b_.Await().byte_len == kBytes && file_.Has(kBytes, 1));

  auto& word = *new (memory_.bytes.data()) std::atomic<uint64_t>(5);
  const auto address = reinterpret_cast<uint64_t>(&word);
  const auto& old = *reinterpret_cast<const uint64_t*>(source_.bytes.data());
  ASSERT_EQ(
      a_.Do(Atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, address, region->rkey, 2), {source_.Entry(0, 8)}),
      IBV_WC_SUCCESS);
  EXPECT_TRUE(old == 5 && word == 7);
  ASSERT_EQ(
      a_.Do(Atomic(IBV_WR_ATOMIC_CMP_AND_SWP, address, region->rkey, 7, 9), {source_.Entry(0, 8)}),
      IBV_WC_SUCCESS);
  EXPECT_TRUE(old == 7 && word == 9);
}

INSTANTIATE_TEST_SUITE_P(, DiskFile, testing::Values(kDiskFolder, "/tmp"),
                         [](const auto& folder) { return folder.index == 0 ? "VarTmp" : "Tmp"; });

}  // namespace
}  // namespace freeflow::test
