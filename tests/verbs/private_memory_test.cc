// Private memory of every kind, and what programs do to it while it is registered.
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <thread>

#include "tests/verbs/memory_fixture.h"

namespace freeflow::test {
namespace {

using PrivateMemory = MemoryFixture;

std::array<std::byte, 3 * kPage> zeroed_global;
std::array<std::byte, 3 * kPage> initialised_global{std::byte{1}};
thread_local std::array<std::byte, 1000> thread_buffer;

int64_t CountMappings() {
  std::ifstream maps("/proc/self/maps");
  return std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
}

// Uses about a megabyte of stack.
[[gnu::noinline]] int UseDeepStack() {
  std::array<std::byte, size_t{1} << 20> frame;
  FillPattern(frame, 1);
  asm volatile("" : : "r"(frame.data()) : "memory");
  return HasPattern(frame, 1) ? 1 : 0;
}

TEST_F(PrivateMemory, TheHeapWorksAtAnySizeAndAlignment) {
  for (const size_t size :
       {2 * kMargin + 1, size_t{1000}, kPage + 1, size_t{100'001}, size_t{3'000'017}}) {
    std::vector<std::byte> memory(size);
    Exercise(memory);
  }
}

TEST_F(PrivateMemory, AnAnonymousMappingWorks) { Exercise(Mapped(5 * kPage).bytes); }

TEST_F(PrivateMemory, GlobalsWork) {
  Exercise(zeroed_global);
  Exercise(initialised_global);
}

TEST_F(PrivateMemory, TheRunningStackWorksAndStillGrows) {
  std::array<std::byte, 300> small{};
  Exercise(small);
  const Owned<ibv_mr> region = device_b_.Register(small);
  EXPECT_EQ(UseDeepStack(), 1);
  std::thread([this] {
    std::array<std::byte, 5 * kPage> large{};
    Exercise(large);
  }).join();
}

TEST_F(PrivateMemory, AThreadLocalBufferWorksWhileAnotherThreadWaitsToJoin) {
  Exercise(thread_buffer);
  for (int i = 0; i < 10; ++i) {
    Owned<ibv_mr> outliving;
    std::thread([&] {
      Exercise(thread_buffer);
      if (i % 2 == 0) outliving = device_b_.Register(thread_buffer);
    }).join();
  }
}

TEST_F(PrivateMemory, ARegionCanSpanMappingsOfDifferentKinds) {
  const Mapped memory(6 * kPage);
  ASSERT_EQ(mprotect(&memory.bytes[kPage], kPage, PROT_READ | PROT_WRITE | PROT_EXEC), 0);
  const Owned<ibv_mr> middle = device_b_.Register(memory.bytes.subspan(3 * kPage, 1));
  Exercise(memory.bytes);
}

TEST_F(PrivateMemory, OverlappingRegionsSeeTheSameBytesInAnyOrderOfDeregistration) {
  const Mapped memory(8 * kPage);
  const auto shared_part = memory.bytes.subspan(3 * kPage + 5, kPage);
  Owned<ibv_mr> first = device_b_.Register(memory.bytes.first(5 * kPage));
  Owned<ibv_mr> other_context = device_a_.Register(memory.bytes.subspan(2 * kPage));
  const Owned<ibv_mr> inner = device_b_.Register(shared_part);
  ASSERT_TRUE(RemoteWrite(*first, 1));
  first.reset();
  EXPECT_TRUE(HasPattern(memory.bytes.first(5 * kPage), 1));
  other_context.reset();
  FillPattern(shared_part, 2);
  EXPECT_TRUE(RemoteHas(*inner, 2));
}

TEST_F(PrivateMemory, ReadOnlyMemoryCanOnlyBeRegisteredForReading) {
  const Mapped memory(2 * kPage);
  FillPattern(memory.bytes, 1);
  ASSERT_EQ(mprotect(memory.bytes.data(), 2 * kPage, PROT_READ), 0);
  EXPECT_EQ(ibv_reg_mr(device_b_.pd.get(), memory.bytes.data(), kPage, IBV_ACCESS_LOCAL_WRITE),
            nullptr);
  EXPECT_EQ(errno, EFAULT);
  Owned<ibv_mr> region = device_b_.Register(memory.bytes, IBV_ACCESS_REMOTE_READ);
  EXPECT_TRUE(RemoteHas(*region, 1));
  for (int i = 0; i < 2; ++i, region.reset()) {
    EXPECT_EQ(getentropy(memory.bytes.data(), 1), -1) << "it has become writable";
  }
  EXPECT_TRUE(HasPattern(memory.bytes, 1));
}

TEST_F(PrivateMemory, AStringConstantCanBeSent) {
  static constexpr std::string_view kText = "from the program's own file";
  const Owned<ibv_mr> region = device_a_.Register(
      {reinterpret_cast<std::byte*>(const_cast<char*>(kText.data())), kText.size()}, 0);
  ASSERT_EQ(a_.Do(Request(IBV_WR_RDMA_WRITE, *target_.region), {EntryFor(*region)}),
            IBV_WC_SUCCESS);
  EXPECT_EQ(reinterpret_cast<const char*>(target_.bytes.data()), kText);
}

TEST_F(PrivateMemory, AHoleInTheRangeIsRefused) {
  const Mapped memory(3 * kPage);
  ASSERT_EQ(mprotect(&memory.bytes[kPage], kPage, PROT_NONE), 0);
  EXPECT_EQ(ibv_reg_mr(device_b_.pd.get(), memory.bytes.data(), 3 * kPage, kFullAccess), nullptr);
  EXPECT_EQ(errno, EFAULT);
}

TEST_F(PrivateMemory, ARegionKeepsItsPagesWhenTheirAddressIsMappedAgain) {
  const Mapped memory(4 * kPage);
  FillPattern(memory.bytes, 1);
  Owned<ibv_mr> stale = device_b_.Register(memory.bytes);
  ASSERT_NE(mmap(&memory.bytes[kPage], 2 * kPage, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
            MAP_FAILED);
  const Owned<ibv_mr> fresh = device_b_.Register(memory.bytes.subspan(kPage, 2 * kPage));
  ASSERT_TRUE(RemoteWrite(*fresh, 2));
  EXPECT_TRUE(RemoteHas(*stale, 1));
  Exercise(memory.bytes);
  ASSERT_TRUE(RemoteWrite(*fresh, 3));
  stale.reset();
  EXPECT_TRUE(HasPattern(memory.bytes.subspan(kPage, 2 * kPage), 3));
}

TEST_F(PrivateMemory, DroppedPagesReadAsZerosDuringAndAfterRegistration) {
  const Mapped memory(2 * kPage);
  FillPattern(memory.bytes, 1);
  Owned<ibv_mr> region = device_b_.Register(memory.bytes);
  ASSERT_EQ(madvise(memory.bytes.data(), kPage, MADV_DONTNEED), 0);
  EXPECT_TRUE(AllAre(memory.bytes.first(kPage), 0));
  EXPECT_TRUE(RemoteHas(*region, 1));
  region.reset();
  ASSERT_EQ(syscall(SYS_madvise, &memory.bytes[kPage], kPage, MADV_DONTNEED), 0);
  EXPECT_TRUE(AllAre(memory.bytes, 0));
}

TEST_F(PrivateMemory, ARegisteredBlockCanBeReallocatedBesideAnother) {
  constexpr size_t kSize = size_t{40} << 20;  // always a mapping of its own
  const std::vector<std::byte> neighbour(kSize, std::byte{7});
  const auto neighbour_region =
      device_b_.Register({const_cast<std::byte*>(neighbour.data()), kSize});
  auto* block = static_cast<std::byte*>(std::malloc(kSize));
  FillPattern({block, kSize}, 1);
  Owned<ibv_mr> region = device_b_.Register({block, kSize});
  void* grown = std::realloc(block, 2 * kSize);
  Require(grown != nullptr, "realloc");
  block = static_cast<std::byte*>(grown);
  FillPattern({block + kSize, kSize}, 2);
  region.reset();
  EXPECT_TRUE(HasPattern({block, kSize}, 1));
  EXPECT_TRUE(HasPattern({block + kSize, kSize}, 2));
  EXPECT_TRUE(AllAre(neighbour, 7));
  std::free(block);
}

TEST_F(PrivateMemory, ABlockThatHasShrunkToAPageOrTwoCanGrowAgain) {
  constexpr size_t kSize = size_t{40} << 20;  // always a mapping of its own
  for (const size_t small : {size_t{8}, kPage}) {
    auto* shrunk = static_cast<std::byte*>(std::realloc(std::malloc(kSize), small));
    FillPattern({shrunk, small}, 1);
    device_b_.Register({shrunk, small});
    auto* block = static_cast<std::byte*>(std::realloc(shrunk, 100 * kPage));
    EXPECT_TRUE(HasPattern({block, small}, 1));
    FillPattern({block, 100 * kPage}, 2);
    EXPECT_TRUE(InChild([&] { return std::memset(block, 0, 100 * kPage) == block; }));
    EXPECT_TRUE(HasPattern({block, 100 * kPage}, 2));
    std::free(block);
  }
}

TEST_F(PrivateMemory, ARegionFollowsItsPagesThroughMremap) {
  Mapped memory(4 * kPage);
  Owned<ibv_mr> region = device_b_.Register(memory.bytes.subspan(kPage, 2 * kPage));
  void* moved = mremap(memory.bytes.data(), 4 * kPage, 4096 * kPage, MREMAP_MAYMOVE);
  ASSERT_NE(moved, MAP_FAILED);
  memory.bytes = {static_cast<std::byte*>(moved), 4096 * kPage};
  ASSERT_TRUE(RemoteWrite(*region, 1));
  region.reset();
  EXPECT_TRUE(HasPattern(memory.bytes.subspan(kPage, 2 * kPage), 1));
  EXPECT_TRUE(AllAre(memory.bytes.subspan(3 * kPage), 0));
}

TEST_F(PrivateMemory, AMappingCanBeRemappedInEveryWayDuringAndAfterRegistration) {
  const auto by_syscall = [](void* from, size_t size, size_t new_size, int flags, void* to) {
    return reinterpret_cast<void*>(  // NOLINT(performance-no-int-to-ptr)
        syscall(SYS_mremap, from, size, new_size, flags, to));
  };
  for (const bool keeps_region : {true, false}) {
    const Mapped room(64 * kPage);
    const Mapped neighbour(8 * kPage);
    FillPattern(neighbour.bytes, 7);
    const Owned<ibv_mr> beside = device_b_.Register(neighbour.bytes);
    std::byte* block = room.bytes.data();
    FillPattern({block, 4 * kPage}, 1);
    Owned<ibv_mr> region = device_b_.Register({block + kPage, 3 * kPage});
    if (!keeps_region) region.reset();
    ASSERT_EQ(mremap(block, 4 * kPage, 6 * kPage, 0), MAP_FAILED) << "there is no room";
    ASSERT_EQ(munmap(block + 4 * kPage, 2 * kPage), 0);
    ASSERT_EQ(mremap(block, 4 * kPage, 6 * kPage, 0), block);
    std::byte* far = block + 32 * kPage;
    ASSERT_EQ(by_syscall(block, 6 * kPage, 8 * kPage, MREMAP_MAYMOVE | MREMAP_FIXED, far), far);
    ASSERT_EQ(
        mremap(far, 8 * kPage, 8 * kPage, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, block),
        block);
    EXPECT_TRUE(HasPattern({block, 4 * kPage}, 1));
    EXPECT_TRUE(AllAre({block + 4 * kPage, 4 * kPage}, 0));
    EXPECT_TRUE(AllAre({far, 8 * kPage}, 0));
    FillPattern({far, 8 * kPage}, 2);
    FillPattern({block + kPage, 3 * kPage}, 3);
    EXPECT_TRUE(HasPattern({far, 8 * kPage}, 2) && HasPattern(neighbour.bytes, 7));
    EXPECT_TRUE(!keeps_region || RemoteHas(*region, 3));
  }
}

// FreeFlow has 1,024 places for the pages of one address.
TEST_F(PrivateMemory, AFreshMappingAtTheAddressOfADeregisteredOneIsItsOwn) {
  const Mapped memory(16 * kPage);
  for (int round = 0; round < (IsOnSoftRoce() ? 20 : 1100); ++round) {
    ASSERT_NE(mmap(memory.bytes.data(), memory.bytes.size(), PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
              MAP_FAILED);
    const Owned<ibv_mr> region = device_b_.Register(memory.bytes.first(kPage + round));
    ASSERT_TRUE(AllAre(memory.bytes, 0));
    FillPattern(memory.bytes, round);
  }
}

TEST_F(PrivateMemory, DeregistrationLeavesNoTrailOfMappings) {
  const Mapped memory(1000 * kPage);
  FillPattern(memory.bytes, 1);
  const int64_t before = CountMappings();
  for (size_t page = 0; page < 1000; page += 2)
    device_b_.Register(memory.bytes.subspan(page * kPage, 8));
  EXPECT_LT(CountMappings(), before + 20);
  EXPECT_TRUE(HasPattern(memory.bytes, 1));
}

}  // namespace
}  // namespace freeflow::test
