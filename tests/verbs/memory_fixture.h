// Checks that some memory works as a region, and that nothing around it is disturbed.
#pragma once

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <sstream>
#include <string>

#include "tests/verbs/fixture.h"

namespace freeflow::test {

inline constexpr size_t kPage = 4096;

class Mapped {
 public:
  explicit Mapped(size_t size, int flags = MAP_PRIVATE | MAP_ANONYMOUS, int fd = -1,
                  int protection = PROT_READ | PROT_WRITE)
      : bytes(static_cast<std::byte*>(mmap(nullptr, size, protection, flags, fd, 0)), size) {
    Require(bytes.data() != MAP_FAILED, "mmap");
  }
  Mapped(const Mapped&) = delete;
  Mapped& operator=(const Mapped&) = delete;
  ~Mapped() { munmap(bytes.data(), bytes.size()); }

  std::span<std::byte> bytes;
};

// What /proc/self/smaps says of the mapping at an address, such as its "VmFlags:".
inline std::string SmapsField(const void* address, const std::string& name) {
  std::ifstream smaps("/proc/self/smaps");
  bool inside = false;
  for (std::string line; std::getline(smaps, line);) {
    std::istringstream words(line);
    uintptr_t start = 0;
    uintptr_t end = 0;
    char dash = 0;
    if (words >> std::hex >> start >> dash >> end && dash == '-')
      inside = reinterpret_cast<uintptr_t>(address) - start < end - start;
    if (inside && line.starts_with(name)) return line.substr(name.size());
  }
  return {};
}

// The parent runs `meanwhile`. True if the child returned true.
inline bool InChild(
    const std::function<bool()>& child, const std::function<void()>& meanwhile = [] {}) {
  const pid_t pid = fork();
  if (pid == 0) _exit(child() ? 0 : 1);
  meanwhile();
  int status = -1;
  return waitpid(pid, &status, 0) == pid && status == 0;
}

class MemoryFixture : public TwoEndpoints {
 protected:
  static constexpr size_t kMargin = 100;

  MemoryFixture() { Connect(); }

  // Through a region of device_b_.
  bool RemoteWrite(const ibv_mr& region, uint64_t seed) {
    Buffer from(device_a_, region.length);
    FillPattern(from.bytes, seed);
    return a_.Do(Request(IBV_WR_RDMA_WRITE, region), {from.All()}) == IBV_WC_SUCCESS;
  }
  bool RemoteHas(const ibv_mr& region, uint64_t seed) {
    const Buffer to(device_a_, region.length);
    return a_.Do(Request(IBV_WR_RDMA_READ, region), {to.All()}) == IBV_WC_SUCCESS &&
           HasPattern(to.bytes, seed);
  }

  bool IsRefusedAsBusy(std::span<std::byte> memory) const {
    return ibv_reg_mr(device_b_.pd.get(), memory.data(), memory.size(), kFullAccess) == nullptr &&
           errno == EBUSY;
  }

  // FreeFlow leaves a deregistered page where it is, unless it has this advice. With it, each
  // registration and deregistration moves the page.
  static void KeepMoving(std::span<std::byte> pages) {
    Require(madvise(pages.data(), pages.size(), MADV_WIPEONFORK) == 0, "madvise");
  }
  void RegisterFreshPage() { device_b_.Register(Mapped(kPage).bytes); }

  // Registers all of `memory` but a margin at each end, and moves data both ways.
  void Exercise(std::span<std::byte> memory) {
    const std::span<std::byte> inner = memory.subspan(kMargin, memory.size() - 2 * kMargin);
    FillPattern(memory.first(kMargin), 10);
    FillPattern(inner, 11);
    FillPattern(memory.last(kMargin), 12);
    Owned<ibv_mr> region = device_b_.Register(inner);
    EXPECT_TRUE(RemoteHas(*region, 11)) << "what was there before registration";
    FillPattern(inner, 13);
    EXPECT_TRUE(RemoteHas(*region, 13)) << "what was stored after it";
    EXPECT_TRUE(RemoteWrite(*region, 14));
    EXPECT_TRUE(HasPattern(inner, 14));
    region.reset();
    EXPECT_TRUE(HasPattern(inner, 14)) << "after deregistration";
    EXPECT_TRUE(HasPattern(memory.first(kMargin), 10));
    EXPECT_TRUE(HasPattern(memory.last(kMargin), 12));
  }
};

}  // namespace freeflow::test
