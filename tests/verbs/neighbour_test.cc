// Other threads and processes use the pages that are being registered.
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "tests/verbs/memory_fixture.h"

namespace freeflow::test {
namespace {

class Neighbour : public MemoryFixture {
 protected:
  Neighbour() { KeepMoving(page_.bytes); }

  template <typename T>
  T& OnThePage() {
    return *new (&page_.bytes[2048]) T{};
  }

  void RegisterOften(int times = 100) {
    for (int i = 0; i < times; ++i) device_b_.Register(page_.bytes.first(64));
  }

  Mapped page_{kPage};
};

// As libfabric's cache of regions can. Unmapping then waits until that thread has read the event.
TEST_F(Neighbour, AThreadThatWatchesForUnmappingDoesNotStopDeregistration) {
  const auto watch = static_cast<int>(syscall(SYS_userfaultfd, O_NONBLOCK | UFFD_USER_MODE_ONLY));
  uffdio_api api{UFFD_API, UFFD_FEATURE_EVENT_UNMAP};
  if (watch < 0 || ioctl(watch, UFFDIO_API, &api) != 0) GTEST_SKIP() << "no userfaultfd here";
  FillPattern(page_.bytes, 1);
  Owned<ibv_mr> region = device_b_.Register(page_.bytes);
  uffdio_register range{{reinterpret_cast<uintptr_t>(page_.bytes.data()), kPage},
                        UFFDIO_REGISTER_MODE_MISSING};
  ASSERT_EQ(ioctl(watch, UFFDIO_REGISTER, &range), 0);
  std::jthread watcher([&](const std::stop_token& stop) {
    for (uffd_msg event{}; !stop.stop_requested();) {
      if (read(watch, &event, sizeof event) < 0) std::this_thread::yield();
    }
  });
  region.reset();
  EXPECT_TRUE(HasPattern(page_.bytes, 1));
  watcher = {};
  close(watch);
}

TEST_F(Neighbour, PagesThatAThreadAlreadyWatchesRegisterOrAreRefusedAndNothingHangs) {
  const auto watch = static_cast<int>(syscall(SYS_userfaultfd, O_NONBLOCK | UFFD_USER_MODE_ONLY));
  uffdio_api api{UFFD_API, UFFD_FEATURE_EVENT_UNMAP};
  if (watch < 0 || ioctl(watch, UFFDIO_API, &api) != 0) GTEST_SKIP() << "no userfaultfd here";
  FillPattern(page_.bytes, 1);
  uffdio_register range{{reinterpret_cast<uintptr_t>(page_.bytes.data()), kPage},
                        UFFDIO_REGISTER_MODE_MISSING};
  ASSERT_EQ(ioctl(watch, UFFDIO_REGISTER, &range), 0);
  if (IsVirtualAndPinning()) {
    EXPECT_TRUE(IsRefusedAsBusy(page_.bytes));
  } else {
    Exercise(page_.bytes);
  }
  EXPECT_NE(SmapsField(page_.bytes.data(), "VmFlags:").find(" um"), std::string::npos);
  close(watch);
}

TEST_F(Neighbour, NoStoreToThePageIsLost) {
  auto& counter = OnThePage<std::atomic<uint64_t>>();
  uint64_t made = 0;
  std::jthread writer([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++made) ++counter;
  });
  ASSERT_TRUE(Eventually([&] { return counter != 0; }));
  RegisterOften();
  writer = {};
  EXPECT_EQ(counter, made);
}

TEST_F(Neighbour, NoReadIntoThePageFailsOrIsLost) {
  auto& landing = OnThePage<std::array<std::byte, 1024>>();
  const int zeros = open("/dev/zero", O_RDONLY);
  std::atomic<int> faults = 0;
  std::jthread reader([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      landing.fill(std::byte{1});
      if (read(zeros, landing.data(), landing.size()) != 1024 || !AllAre(landing, 0)) ++faults;
    }
  });
  RegisterOften();
  reader = {};
  close(zeros);
  EXPECT_EQ(faults, 0);
}

TEST_F(Neighbour, AThreadBlockedInReadGetsItsData) {
  auto& landing = OnThePage<uint64_t>();
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  std::thread reader([&] { EXPECT_EQ(read(ends[0], &landing, 8), 8); });
  RegisterOften(20);
  const Owned<ibv_mr> region = device_b_.Register(page_.bytes.first(64));
  const uint64_t value = 0x1122334455667788;
  EXPECT_EQ(write(ends[1], &value, 8), 8);
  reader.join();
  EXPECT_EQ(landing, value);
  for (const int fd : ends) close(fd);
}

TEST_F(Neighbour, AThreadWaitingOnASharedFutexIsStillWoken) {
  auto& word = OnThePage<std::atomic<uint32_t>>();
  for (const bool registered_first : {false, true}) {
    Owned<ibv_mr> region = registered_first ? device_b_.Register(page_.bytes.first(64)) : nullptr;
    word = 0;
    std::thread waiter([&] {
      while (word == 0) syscall(SYS_futex, &word, FUTEX_WAIT, 0, nullptr);
    });
    // Requeueing a waiter onto its own word counts it, and so shows that it waits.
    ASSERT_TRUE(
        Eventually([&] { return syscall(SYS_futex, &word, FUTEX_REQUEUE, 0, 1, &word) == 1; }));
    region = registered_first ? nullptr : device_b_.Register(page_.bytes.first(64));
    word = 1;
    syscall(SYS_futex, &word, FUTEX_WAKE, 1);
    waiter.join();
  }
}

TEST_F(Neighbour, ThreadsCanStartAndEndMeanwhile) {
  auto& counter = OnThePage<std::atomic<uint64_t>>();
  uint64_t made = 0;
  std::jthread starter([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++made) std::thread([&] { ++counter; }).join();
  });
  RegisterOften();
  starter = {};
  EXPECT_EQ(counter, made);
}

// As MPI does between the ranks of one host.
TEST_F(Neighbour, AnotherProcessReadsAndWritesThePagesMeanwhile) {
  const Mapped memory(64 * kPage);
  FillPattern(memory.bytes.subspan(kPage), 1);
  auto& counter = *new (memory.bytes.data()) std::atomic<uint64_t>(0);
  KeepMoving(memory.bytes);
  const Mapped control(kPage, MAP_SHARED | MAP_ANONYMOUS);
  auto& stop = *new (control.bytes.data()) std::atomic<bool>(false);
  const pid_t parent = getpid();
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  const auto read_and_count = [&] {
    std::vector<std::byte> copy(memory.bytes.size());
    for (uint64_t made = 0; !stop;) {
      const iovec all_here{copy.data(), copy.size()};
      const iovec all_there{memory.bytes.data(), copy.size()};
      if (process_vm_readv(parent, &all_here, 1, &all_there, 1, 0) != std::ssize(copy) ||
          std::memcmp(copy.data(), &made, sizeof made) != 0 ||
          !HasPattern(std::span(copy).subspan(kPage), 1)) {
        return false;
      }
      const iovec here{&++made, sizeof made};
      const iovec there{&counter, sizeof made};
      if (process_vm_writev(parent, &here, 1, &there, 1, 0) != sizeof made) return false;
    }
    return true;
  };
  EXPECT_TRUE(InChild(read_and_count, [&] {
    EXPECT_TRUE(Eventually([&] { return counter != 0; }));
    for (int i = 0; i < 100; ++i) device_b_.Register(memory.bytes);
    stop = true;
  }));
}

}  // namespace
}  // namespace freeflow::test
