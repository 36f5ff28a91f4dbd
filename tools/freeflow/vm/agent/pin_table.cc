#include "tools/freeflow/vm/agent/pin_table.h"

#include <fcntl.h>
#include <linux/io_uring.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <array>

#include "ffo/base/os/system_failure.h"

namespace freeflow::vm {
namespace {

// For each huge page that it pins, the kernel goes through all that the ring has
// (headpage_already_acct).
constexpr uint32_t kSlotsPerRing = 256;

// A pipe holds the very pages that are spliced into it, also those of a read-only file or one on a
// disk. It costs a descriptor.
Result<PinTable::Pinned> PinInPipe(std::span<std::byte> pages) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return os::SystemFailure("cannot make a pipe");
  const auto reading_end = std::make_shared<os::UniqueFd>(ends[0]);
  const os::UniqueFd writing_end(ends[1]);
  const iovec buffer{pages.data(), pages.size()};
  errno = EFAULT;  // if it stops short
  if (fcntl(ends[1], F_SETPIPE_SZ, pages.size()) < 0 ||
      vmsplice(ends[1], &buffer, 1, SPLICE_F_NONBLOCK) != std::ssize(pages))
    return os::SystemFailure("cannot pin a page");
  return PinTable::Pinned(reading_end);
}

}  // namespace

Result<> PinTable::AddRing() {
  io_uring_params parameters{};
  os::UniqueFd ring(static_cast<int>(syscall(SYS_io_uring_setup, 1, &parameters)));
  const io_uring_rsrc_register table{.nr = kSlotsPerRing, .flags = IORING_RSRC_REGISTER_SPARSE};
  if (!ring || syscall(SYS_io_uring_register, ring.get(), IORING_REGISTER_BUFFERS2, &table,
                       sizeof table) != 0)
    return os::SystemFailure("cannot make an io_uring");
  for (uint32_t i = 0; i < kSlotsPerRing; ++i)
    free_slots_.push_back(rings_.size() * kSlotsPerRing + i);
  rings_.push_back(std::move(ring));
  return {};
}

bool PinTable::Set(Slot slot, std::span<std::byte> pages) {
  const iovec buffer{pages.data(), pages.size()};
  const io_uring_rsrc_update2 update{
      .offset = slot % kSlotsPerRing, .data = reinterpret_cast<uintptr_t>(&buffer), .nr = 1};
  return TEMP_FAILURE_RETRY(syscall(SYS_io_uring_register, rings_[slot / kSlotsPerRing].get(),
                                    IORING_REGISTER_BUFFERS_UPDATE, &update, sizeof update)) == 1;
}

Result<PinTable::Pinned> PinTable::PinInRing(std::span<std::byte> pages) {
  if (free_slots_.empty()) RETURN_IF_ERROR(AddRing());
  const Slot slot = free_slots_.back();
  if (!Set(slot, pages)) return os::SystemFailure("cannot pin a page");
  free_slots_.pop_back();
  return Pinned(this, [this, slot](void* /*table*/) {
    Set(slot, {});
    free_slots_.push_back(slot);
  });
}

Result<PinTable::Pinned> PinTable::Pin(std::span<std::byte> pages, bool for_writing) {
  Result<Pinned> pinned = PinInRing(pages);
  return pinned || for_writing ? pinned : PinInPipe(pages);
}

}  // namespace freeflow::vm
