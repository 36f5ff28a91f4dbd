// Roles with no peer, whose memory is hard to register.
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <string>

#include "tests/programs/peer.h"

namespace freeflow::test {
namespace {

constexpr size_t kPage = 4096;

std::span<std::byte> MapPage(int flags, int fd) {
  void* page = mmap(nullptr, kPage, PROT_READ | PROT_WRITE, flags, fd, 0);
  Require(page != MAP_FAILED, "mmap");
  return {static_cast<std::byte*>(page), kPage};
}

// As swapping would, so that no library hears of it.
void TakeAway(std::span<std::byte> page) {
  int64_t result = SYS_madvise;
  asm volatile("syscall"
               : "+a"(result)
               : "D"(page.data()), "S"(kPage), "d"(MADV_DONTNEED)
               : "rcx", "r11", "memory");
  Require(result == 0, "madvise");
}

}  // namespace

// It is ready once a write to its region waits for the page, which a line of input brings.
void StallOnAPageFault() {
  const Device device;
  Endpoint sender(device);
  Endpoint receiver(device);
  Connect(sender, receiver);
  Buffer source(device, kPage);
  std::ranges::fill(source.bytes, std::byte{7});
  const std::span<std::byte> page = MapPage(MAP_PRIVATE | MAP_ANONYMOUS, -1);
  page[0] = std::byte{1};
  const auto faults = static_cast<int>(syscall(SYS_userfaultfd, 0));
  const uffdio_range range{reinterpret_cast<uintptr_t>(page.data()), kPage};
  uffdio_api api{UFFD_API};
  uffdio_register watch{range, UFFDIO_REGISTER_MODE_MISSING};
  Require(ioctl(faults, UFFDIO_API, &api) == 0 && ioctl(faults, UFFDIO_REGISTER, &watch) == 0,
          "userfaultfd");
  const Owned<ibv_mr> region = device.Register(page);
  TakeAway(page);
  sender.Post(Request(IBV_WR_RDMA_WRITE, *region), {source.All()});
  uffd_msg fault{};
  Require(read(faults, &fault, sizeof fault) > 0, "awaiting the fault");
  SayReady();
  std::cin.get();
  uffdio_zeropage zeros{range};
  ioctl(faults, UFFDIO_ZEROPAGE, &zeros);
  std::cout << "status=" << sender.Await().status
            << " bytes=" << std::ranges::count(page, std::byte{7}) << '\n';
}

// Registers memory that nothing has touched, and says how much of it RDMA WRITEs could fill.
void FillByWrites(Untouched kind, size_t mebibytes) {
  constexpr size_t kMebibyte = 1 << 20;
  const Device device;
  Endpoint sender(device);
  Endpoint receiver(device);
  Connect(sender, receiver);
  const Buffer source(device, kMebibyte);
  const auto size = static_cast<off_t>(mebibytes * kMebibyte);
  const int file = kind >= Untouched::kFile ? memfd_create("untouched", 0) : -1;
  Require(file < 0 || ftruncate(file, size) == 0, "making a file");
  const int flags =
      (kind == Untouched::kPrivate ? MAP_PRIVATE : MAP_SHARED) | (file < 0 ? MAP_ANONYMOUS : 0);
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, file, 0);
  Require(memory != MAP_FAILED, "mmap");
  const Owned<ibv_mr> region =
      device.Register({static_cast<std::byte*>(memory), mebibytes * kMebibyte});
  if (kind == Untouched::kPunched)
    Require(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, size) == 0, "punching");
  size_t filled = 0;
  for (; filled < mebibytes; ++filled) {
    const uint64_t address = reinterpret_cast<uintptr_t>(memory) + filled * kMebibyte;
    if (sender.Do(Request(IBV_WR_RDMA_WRITE, 0, address, region->rkey), {source.All()}) !=
        IBV_WC_SUCCESS)
      break;
  }
  std::cout << "mebibytes=" << filled << '\n';
}

// A third of them stay open, a third are open but unlinked, and a third are closed.
void RegisterManyFiles(size_t count) {
  const Device device;
  std::vector<std::span<std::byte>> pages;
  for (size_t i = 0; i < count; ++i) {
    const std::string name = "file-" + std::to_string(i);
    const int fd =
        i % 3 == 1 ? memfd_create("file", 0) : open(name.c_str(), O_RDWR | O_CREAT, 0600);
    Require(ftruncate(fd, kPage) == 0, "making a file");
    pages.push_back(MapPage(MAP_SHARED, fd));
    if (i % 3 == 2) close(fd);
  }
  std::vector<Owned<ibv_mr>> regions;
  regions.reserve(count);
  for (const auto page : pages) regions.push_back(device.Register(page, IBV_ACCESS_REMOTE_READ));
}

}  // namespace freeflow::test
