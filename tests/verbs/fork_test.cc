// Children of a process that has registered memory.
#include <sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <thread>

#include "tests/verbs/memory_fixture.h"

namespace freeflow::test {
namespace {

thread_local std::array<std::byte, 256> own_buffer_of_thread;

class Fork : public MemoryFixture {
 protected:
  void CheckSeparation(std::span<std::byte> memory) {
    FillPattern(memory, 1);
    const Owned<ibv_mr> region = device_b_.Register(memory);
    EXPECT_TRUE(InChild(
        [&] {
          const bool as_at_fork = HasPattern(memory, 1);
          FillPattern(memory, 2);
          return as_at_fork;
        },
        [&] { FillPattern(memory, 3); }));
    EXPECT_TRUE(HasPattern(memory, 3));
    EXPECT_TRUE(RemoteWrite(*region, 4));
    EXPECT_TRUE(HasPattern(memory, 4)) << "the region is still the parent's memory";
  }
};

TEST_F(Fork, AChildHasItsOwnCopyOfTheHeap) {
  std::vector<std::byte> memory(100'000);
  CheckSeparation(memory);
}

TEST_F(Fork, AChildHasItsOwnCopyOfTheStack) {
  std::array<std::byte, 200> memory{};
  CheckSeparation(memory);
}

TEST_F(Fork, EveryWayToMakeAChildGivesItItsOwnCopyAlsoAfterDeregistration) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "ThreadSanitizer knows only fork()";
#endif
  static const Mapped memory(2 * kPage);
  static constexpr auto kChild = [](void* /*unused*/) {
    const bool as_at_fork = HasPattern(memory.bytes, 1);
    FillPattern(memory.bytes, 2);
    return static_cast<int>(syscall(SYS_exit_group, as_at_fork ? 0 : 1));
  };
  const Mapped stack(64 * kPage);
  const std::array<std::function<int64_t()>, 5> ways = {
      fork, _Fork, [] { return syscall(SYS_fork); },
      [] { return syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0); },
      [&] { return clone(kChild, &stack.bytes.back() + 1, SIGCHLD, nullptr); }};
  Owned<ibv_mr> region = device_b_.Register(memory.bytes);
  for (int round = 0; round < 2; ++round, region.reset()) {
    for (const auto& make_child : ways) {
      FillPattern(memory.bytes, 1);
      const auto child = static_cast<pid_t>(make_child());
      if (child == 0) kChild(nullptr);
      FillPattern(memory.bytes, 3);
      int status = -1;
      EXPECT_EQ(waitpid(child, &status, 0), child);
      EXPECT_TRUE(status == 0 && HasPattern(memory.bytes, 3)) << &make_child - ways.data();
    }
  }
}

TEST_F(Fork, AChildHasItsOwnThreadControlBlock) {
  std::thread([this] {
    const pid_t tid = gettid();
    CheckSeparation(own_buffer_of_thread);
    // An error-checking mutex records its owner's id as glibc knows it.
    pthread_mutex_t mutex = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
    pthread_mutex_lock(&mutex);
    EXPECT_EQ(mutex.__data.__owner, tid);
    pthread_mutex_unlock(&mutex);
  }).join();
}

TEST_F(Fork, AChildsHeapIsSoundThoughAnotherThreadWasAllocatingOnRegisteredPages) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "ThreadSanitizer cannot start a thread in the child of a process with several";
#endif
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "GCC's AddressSanitizer keeps its allocator locked in such a child";
#endif
  const auto churn = [](int rounds) {
    std::array<std::vector<std::byte>, 16> blocks;
    for (int i = 0; i < rounds; ++i)
      blocks[i * 7 % 16] = std::vector<std::byte>(1100 + i % 13 * 100);
    return true;
  };
  std::atomic<bool> started = false;
  const std::jthread allocator([&](const std::stop_token& stop) {
    const Buffer on_this_threads_heap(device_b_, 64);
    for (started = true; !stop.stop_requested();) churn(100);
  });
  ASSERT_TRUE(Eventually([&] { return started.load(); }));
  for (int i = 0; i < 40; ++i) {
    // The child's new thread takes over the allocator's arena.
    ASSERT_TRUE(InChild([&] {
      std::thread(churn, 1000).join();
      return true;
    }));
  }
}

TEST_F(Fork, SystemAndExecLeaveTheParentWorking) {
  std::array<std::byte, 200> memory{};
  const Owned<ibv_mr> region = device_b_.Register(memory);
  EXPECT_EQ(std::system("exit 3"), 3 << 8);  // NOLINT(bugprone-command-processor)
  EXPECT_TRUE(InChild([] { return execl("/bin/true", "true", nullptr) == 0; }));
  EXPECT_TRUE(RemoteWrite(*region, 1));
  EXPECT_TRUE(HasPattern(memory, 1));
}

TEST_F(Fork, AChildCanOpenADeviceOfItsOwnButNotUseItsParents) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "ThreadSanitizer cannot start a thread in the child of a process with several";
#endif
  EXPECT_TRUE(InChild([this] {
    if (!IsBare() && ibv_alloc_pd(device_a_.context.get()) != nullptr) return false;
    const Device device;
    Endpoint self(device);
    self.Create();
    self.Connect(device.gid, self.qp->qp_num);
    const Owned<ibv_mr> from = device.Register(source_.bytes);
    const Owned<ibv_mr> to = device.Register(target_.bytes);
    return self.Do(Request(IBV_WR_RDMA_WRITE, *to), {EntryFor(*from)}) == IBV_WC_SUCCESS &&
           HasPattern(target_.bytes, 1);
  }));
  EXPECT_TRUE(AllAre(target_.bytes, 0));
  EXPECT_TRUE(RemoteWrite(*target_.region, 2));
}

}  // namespace
}  // namespace freeflow::test
