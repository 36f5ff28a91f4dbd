// Files, shared mappings and huge pages.
#include <fcntl.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/verbs/memory_fixture.h"

namespace freeflow::test {
namespace {

class SharedMemory : public MemoryFixture {
 protected:
  static constexpr size_t kSize = 5 * kPage;
  static constexpr size_t kHugePage = size_t{2} << 20;

  ~SharedMemory() override {
    close(file_);
    unlink(path_.c_str());
  }

  int MakeFile() {
    file_ = mkstemp(path_.data());
    Require(ftruncate(file_, kSize) == 0, "making a file");
    return file_;
  }

  // `other_view` shows the same bytes as `memory`, and must go on doing so.
  void ExerciseShared(std::span<std::byte> memory, std::span<std::byte> other_view) {
    Exercise(memory);
    Owned<ibv_mr> region = device_b_.Register(memory);
    EXPECT_TRUE(RemoteWrite(*region, 1));
    EXPECT_TRUE(HasPattern(other_view, 1));
    FillPattern(other_view, 2);
    EXPECT_TRUE(RemoteHas(*region, 2));
    region.reset();
    FillPattern(memory, 3);
    EXPECT_TRUE(HasPattern(other_view, 3));
  }

  std::string path_ = "/dev/shm/freeflow-test-XXXXXX";
  int file_ = -1;
};

TEST_F(SharedMemory, AFileStaysSharedWhetherItIsOpenClosedOrUnlinked) {
  const Mapped memory(kSize, MAP_SHARED, MakeFile());
  const Mapped other_view(kSize, MAP_SHARED, file_);
  ExerciseShared(memory.bytes, other_view.bytes);
  close(std::exchange(file_, -1));
  ExerciseShared(memory.bytes, other_view.bytes);
  unlink(path_.c_str());
  ExerciseShared(memory.bytes, other_view.bytes);
}

TEST_F(SharedMemory, APrivateMappingOfAFileLeavesTheFileAlone) {
  const Mapped memory(kSize, MAP_PRIVATE, MakeFile());
  Exercise(memory.bytes);
  EXPECT_TRUE(AllAre(Mapped(kSize, MAP_SHARED, file_).bytes, 0));
}

TEST_F(SharedMemory, ADroppedPageOfAPrivateMappingShowsItsFileAgain) {
  FillPattern(Mapped(kSize, MAP_SHARED, MakeFile()).bytes, 1);
  const Mapped memory(kSize, MAP_PRIVATE, file_);
  for (const bool keeps_region : {true, false}) {
    Owned<ibv_mr> region = device_b_.Register(memory.bytes);
    ASSERT_TRUE(RemoteWrite(*region, 2));
    if (!keeps_region) region.reset();
    ASSERT_EQ(madvise(memory.bytes.data(), kSize, MADV_DONTNEED), 0);
    EXPECT_TRUE(HasPattern(memory.bytes, 1));
  }
}

TEST_F(SharedMemory, AFileThatIsOpenOnlyForReadingCanBeSent) {
  FillPattern(Mapped(kSize, MAP_SHARED, MakeFile()).bytes, 1);
  close(std::exchange(file_, open(path_.c_str(), O_RDONLY)));
  const Mapped memory(kSize, MAP_SHARED, file_, PROT_READ);
  EXPECT_TRUE(RemoteHas(*device_b_.Register(memory.bytes, IBV_ACCESS_REMOTE_READ), 1));
}

TEST_F(SharedMemory, ARegionThatIsOnlyReadMayAllowWindows) {
  const Mapped memory(kSize, MAP_SHARED, MakeFile());
  FillPattern(memory.bytes, 1);
  EXPECT_TRUE(
      RemoteHas(*device_b_.Register(memory.bytes, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_MW_BIND), 1));
}

TEST_F(SharedMemory, ARegionCanReachFromPrivateMemoryIntoAFile) {
  const Mapped memory(3 * kSize);
  ASSERT_NE(mmap(&memory.bytes[kSize], kSize, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                 MakeFile(), 0),
            MAP_FAILED);
  Exercise(memory.bytes);
  EXPECT_TRUE(std::ranges::equal(Mapped(kSize, MAP_SHARED, file_).bytes,
                                 memory.bytes.subspan(kSize, kSize)));
}

TEST_F(SharedMemory, TruncatingAFileHarmsOnlyTheQpThatUsesIt) {
  const Mapped memory(kSize, MAP_SHARED, MakeFile());
  const Owned<ibv_mr> region = device_b_.Register(memory.bytes);
  ASSERT_EQ(ftruncate(file_, 0), 0);
  EXPECT_EQ(RemoteWrite(*region, 1), IsPinning()) << "only pinned pages outlive their file";
  Reconnect();
  EXPECT_TRUE(RemoteWrite(*target_.region, 2));
}

TEST_F(SharedMemory, AnAnonymousMappingStaysSharedWithAChild) {
  const Mapped memory(kSize, MAP_SHARED | MAP_ANONYMOUS);
  Exercise(memory.bytes);
  const Owned<ibv_mr> region = device_b_.Register(memory.bytes);
  EXPECT_TRUE(RemoteWrite(*region, 1));
  EXPECT_TRUE(InChild([&] {
    const bool shared = HasPattern(memory.bytes, 1);
    FillPattern(memory.bytes, 2);
    return shared;
  }));
  EXPECT_TRUE(RemoteHas(*region, 2));
}

TEST_F(SharedMemory, ASysvSegmentStaysSharedThoughItIsMarkedForRemoval) {
  const int id = shmget(IPC_PRIVATE, kSize, 0600);
  ASSERT_GE(id, 0);
  const std::span memory(static_cast<std::byte*>(shmat(id, nullptr, 0)), kSize);
  const std::span other_view(static_cast<std::byte*>(shmat(id, nullptr, 0)), kSize);
  shmctl(id, IPC_RMID, nullptr);
  ExerciseShared(memory, other_view);
  for (const auto& view : {memory, other_view}) shmdt(view.data());
}

TEST_F(SharedMemory, TransparentHugePagesWork) {
  const Mapped memory(3 * kHugePage);
  madvise(memory.bytes.data(), memory.bytes.size(), MADV_HUGEPAGE);
  Exercise(memory.bytes);
}

TEST_F(SharedMemory, ReservedHugePagesWorkPrivateSharedAndInASegment) {
  const int id = shmget(IPC_PRIVATE, 2 * kHugePage, SHM_HUGETLB | 0600);
  if (id < 0) GTEST_SKIP() << "vm.nr_hugepages is 0 here; this test also runs in the guest";
  const std::span segment(static_cast<std::byte*>(shmat(id, nullptr, 0)), 2 * kHugePage);
  shmctl(id, IPC_RMID, nullptr);
  Exercise(segment.subspan(kHugePage - kPage, 3 * kPage));
  shmdt(segment.data());
  for (const int sharing : {MAP_PRIVATE, MAP_SHARED}) {
    const Mapped memory(2 * kHugePage, sharing | MAP_ANONYMOUS | MAP_HUGETLB);
    FillPattern(memory.bytes.first(kHugePage - kPage), 1);
    Exercise(memory.bytes.subspan(kHugePage - kPage, 3 * kPage));
    EXPECT_TRUE(HasPattern(memory.bytes.first(kHugePage - kPage), 1));
  }
}

}  // namespace
}  // namespace freeflow::test
