#include "ffl/device/region_memory.h"

#include <array>
#include <cerrno>

#include "ffl/runtime/diagnostics.h"

namespace freeflow::ffl {
namespace {

// A card needs one translation entry for each page, and moved memory is on small pages. Pinned
// pages cannot be collapsed, so this comes first. It is only advice, which Linux 6.1 brought.
void CollapseToHugePages(uintptr_t address, uint64_t length) {
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, which glibc 2.36 lacks
  constexpr uint64_t kHugePage = uint64_t{2} << 20;
  // One at a time, since the kernel gives up at the first mapping that is too short.
  for (uintptr_t end = (address + length) / kHugePage * kHugePage; end >= address + kHugePage;
       end -= kHugePage)
    Syscall(SYS_madvise, end - kHugePage, kHugePage, kCollapse);
}

}  // namespace

abi::Reply RegionMemory::Register(RouterLink& link, const abi::RegisterMemory& creation,
                                  uintptr_t address, uint64_t length) {
  access_ = creation.access;
  const bool writable = (access_ & access_flag::kLocalWrite) != 0;
  const bool can_relay = link.has_relay();
  const Effort effort = can_relay ? Effort::kIfEasy : Effort::kUtmost;
  for (;;) {
    ExtentList extents;
    if (const int error = shared_.emplace().Share(address, length, writable, effort, extents)) {
      if (!can_relay || error == EINVAL || error == EFAULT || error == ENOMEM)
        return {.error = error};
      break;
    }
    if (!can_relay) CollapseToHugePages(address, length);
    const abi::Reply reply = can_relay ? link.CallQuietly(creation, extents.ranges())
                                       : link.Call(creation, extents.ranges());
    if (!extents.IsIntact()) {
      if (reply.error == 0) link.Call(abi::DeregisterMemory{creation.region});
      continue;
    }
    // If the refusal was not for the memory's kind, the relayed region gets it too.
    if (!can_relay || reply.error == 0 || reply.error == EIO) return reply;
    break;
  }
  shared_.reset();
  return RegisterRelayed(link, creation, {address, address + length});
}

abi::Reply RegionMemory::RegisterRelayed(RouterLink& link, const abi::RegisterMemory& creation,
                                         Range bytes) {
  // A NIC's driver faults each page in, and so refuses one that lies past the end of its file.
  if (!Populate({PageDown(bytes.start), PageUp(bytes.end)})) {
    Explain("part of that range cannot be read, or lies past the end of its file");
    return {.error = EFAULT};
  }
  if (const int error = link.OpenRelay()) return {.error = error};
  return link.Call(creation, std::array{relayed_.emplace(bytes).extent()});
}

abi::Reply RegionMemory::RegisterDmaBuf(RouterLink& link, const abi::RegisterMemory& creation,
                                        int fd, Range offsets) {
  access_ = creation.access;
  const int64_t copy = Syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, 0);
  if (copy < 0) return {.error = ErrorOf(copy)};
  dma_buf_.Adopt(static_cast<int>(copy));
  dma_buf_offsets_ = offsets;
  return link.Call(creation, std::array{DmaBufExtent()});
}

int RegionMemory::ReturnTo(RouterLink& link, RegionHandle region) const {
  ExtentList extents;
  if (shared_) {
    if (const int error = shared_->ListAgain(extents)) return error;
  } else if (dma_buf_) {
    extents.Add(DmaBufExtent());
  } else {
    // The calling thread is not held while pages move, and a thread's start uses the program's
    // heap.
    const std::scoped_lock lock(sharing.registration_mutex);
    if (const int error = link.OpenRelay()) return error;
    extents.Add(relayed_->extent());
  }
  if (const int error = link.Call(abi::ReturnRegion{region, access_}, extents.ranges()).error)
    return error;
  return extents.IsIntact() ? 0 : EBADF;
}

}  // namespace freeflow::ffl
