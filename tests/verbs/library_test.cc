// What is particular to libffl.so: ibv_malloc(), and staying out of the program's way.
#include <dlfcn.h>
#include <fcntl.h>
#include <freeflow/ibv_malloc.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include "tests/verbs/io.h"

namespace freeflow::test {
namespace {

using Library = MemoryFixture;

std::set<int> HighDescriptors() {
  std::set<int> numbers;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int fd = std::stoi(entry.path().filename());
    if (fd > 100) numbers.insert(fd);
  }
  return numbers;
}

size_t BytesInSharedFile() {
  struct stat status{};
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code ignored;
    if (read_symlink(entry, ignored).string().starts_with("/memfd:freeflow-registered"))
      stat(entry.path().c_str(), &status);
  }
  return status.st_blocks * 512;
}

TEST_F(Library, IbvMallocGivesZeroedPagesThatWorkAsARegion) {
  constexpr size_t kSize = 100'000;
  auto* memory = static_cast<std::byte*>(ibv_malloc(kSize));
  ASSERT_NE(memory, nullptr);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(memory) % kPage, 0);
  EXPECT_TRUE(AllAre({memory, kSize}, 0));
  Exercise({memory, kSize});
  ibv_free(memory);
  ibv_free(nullptr);
  EXPECT_EQ(ibv_malloc(SIZE_MAX), nullptr);
  EXPECT_EQ(errno, ENOMEM);
}

// UCX patches libc for good, so this runs in a child.
TEST_F(Library, UcxHearsWhenRegisteredPagesAreRemapped) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "ThreadSanitizer cannot start a thread in the child of a process with several";
#endif
  EXPECT_TRUE(InChild([] {
    constexpr int kUnmapped = 1 << 17;  // UCM_EVENT_VM_UNMAPPED
    using Handler = void (*)(int event, void* const* address, void* argument);
    void* ucx = dlopen("libucs.so.0", RTLD_NOW);
    Require(ucx != nullptr, "dlopen of UCX");
    const auto subscribe =
        reinterpret_cast<int (*)(int, int, Handler, void*)>(dlsym(ucx, "ucm_set_event_handler"));
    const Device device;
    const Mapped from(kPage);
    const Mapped to(2 * kPage);
    const Owned<ibv_mr> region = device.Register(from.bytes);
    void* awaited = from.bytes.data();
    const Handler note = [](int /*event*/, void* const* address, void* wanted) {
      if (*address == *static_cast<void**>(wanted)) *static_cast<void**>(wanted) = nullptr;
    };
    if (subscribe(kUnmapped, 0, note, static_cast<void*>(&awaited)) != 0) return false;
    _exit(mremap(awaited, kPage, 2 * kPage, MREMAP_MAYMOVE | MREMAP_FIXED, to.bytes.data()) !=
                      MAP_FAILED &&
                  awaited == nullptr
              ? 0
              : 1);
  }));
}

TEST_F(Library, RegisteringIbvMallocMemoryTouchesNoPage) {
  constexpr size_t kPages = 1000;
  auto* memory = static_cast<std::byte*>(ibv_malloc(kPages * kPage));
  device_b_.Register({memory, kPages * kPage});
  std::array<unsigned char, kPages> resident{};
  ASSERT_EQ(mincore(memory, kPages * kPage, resident.data()), 0);
  EXPECT_EQ(std::ranges::count(resident, 0), kPages);
  ibv_free(memory);
}

// An AIO context could have pinned the pages, so with one they cannot move back.
TEST_F(Library, MemoryThatIsDeregisteredAndThenFreedGoesBackToTheKernel) {
  constexpr size_t kSize = size_t{48} << 20;
  for (const bool has_aio : {false, true}) {
    const auto aio = has_aio ? std::make_unique<Aio>() : nullptr;
    {
      std::vector<std::byte> block(kSize, std::byte{1});
      Owned<ibv_mr> region = device_b_.Register(block);
      EXPECT_GE(BytesInSharedFile(), kSize);
      region.reset();
      EXPECT_EQ(BytesInSharedFile() >= kSize, has_aio);
    }
    EXPECT_TRUE(Eventually([] { return BytesInSharedFile() < kSize / 8; }));
  }
}

TEST_F(Library, RegisteringDeregisteredPagesAgainMovesNothing) {
  const Mapped memory(16 * kPage);
  device_b_.Register(memory.bytes);
  const auto faults = [] {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_minflt;
  };
  const int64_t before = faults();
  for (int i = 0; i < 100; ++i) device_b_.Register(memory.bytes);
  EXPECT_LT(faults() - before, 100);
}

TEST_F(Library, ARegionOutlivesIbvFree) {
  const std::span<std::byte> memory(static_cast<std::byte*>(ibv_malloc(kPage)), kPage);
  FillPattern(memory, 1);
  const Owned<ibv_mr> region = device_b_.Register(memory);
  ibv_free(memory.data());
  auto* next = static_cast<std::byte*>(ibv_malloc(kPage));
  EXPECT_TRUE(AllAre({next, kPage}, 0));
  EXPECT_TRUE(RemoteHas(*region, 1));
  ibv_free(next);
}

TEST_F(Library, TheProgramCanCloseOrTakeAnyDescriptorNumberThatItDidNotOpen) {
  const std::set<int> hidden = HighDescriptors();
  ASSERT_FALSE(hidden.empty());
  for (const int fd : hidden) EXPECT_EQ(close(fd), -1);
  closefrom(101);
  EXPECT_EQ(HighDescriptors(), hidden);

  const int null = open("/dev/null", O_WRONLY);
  for (const int fd : hidden) ASSERT_EQ(dup2(null, fd), fd);
  Exercise(Mapped(kPage).bytes);
  for (const int fd : hidden) EXPECT_EQ(close(fd), 0);
  close(null);
}

TEST(LibraryLifetime, ClosingADeviceLeavesNoDescriptorOrThread) {
  const auto count = [](const char* folder) {
    return std::distance(std::filesystem::directory_iterator(folder), {});
  };
  const auto use_device = [] {
    const Device device;
    const Buffer buffer(device, 1);
    Own(ibv_create_comp_channel(device.context.get()), ibv_destroy_comp_channel, "channel");
  };
  use_device();  // the first registration opens one file for good
  const int64_t descriptors = count("/proc/self/fd");
  const int64_t threads = count("/proc/self/task");
  for (int i = 0; i < 20; ++i) use_device();
  EXPECT_EQ(count("/proc/self/fd"), descriptors);
  EXPECT_TRUE(Eventually([&] { return count("/proc/self/task") <= threads; }));
}

}  // namespace
}  // namespace freeflow::test
