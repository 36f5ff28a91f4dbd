#include "tools/freeflow/vm/agent/pin_table.h"

#include <linux/io_uring.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "ffo/base/os/system_failure.h"

namespace freeflow::vm {
namespace {

// For each huge page that it pins, the kernel goes through all that the ring has
// (headpage_already_acct).
constexpr uint32_t kSlotsPerRing = 256;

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

Result<PinTable::Slot> PinTable::Pin(std::span<std::byte> pages) {
  if (free_slots_.empty()) RETURN_IF_ERROR(AddRing());
  const Slot slot = free_slots_.back();
  if (!Set(slot, pages)) return os::SystemFailure("cannot pin a page");
  free_slots_.pop_back();
  return slot;
}

void PinTable::Unpin(Slot slot) {
  Set(slot, {});
  free_slots_.push_back(slot);
}

}  // namespace freeflow::vm
