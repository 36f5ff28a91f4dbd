// The rxe provider maps a queue of its own for each CQ and QP, from the device's descriptor. The
// library's data path never uses those, so that descriptor is a file of placeholders.
#pragma once

#include <rdma/rdma_user_rxe.h>

#include <cstdint>

#include "ffl/runtime/memory_file.h"

namespace freeflow::ffl {

inline constexpr uint64_t kStubPages = 16381;  // few enough for CRIU, which walks them all
// An odd size marks the file, however its descriptor is copied or passed on. The rail is added.
inline constexpr uint64_t kStubFileBytes = kStubPages * kPageSize + 0xf1f;

// None unless a file of that size is such a file.
inline std::optional<RailId> RailOfStubFile(uint64_t size_bytes) {
  const uint64_t rail = size_bytes - kStubFileBytes;
  return rail < kMaxRails ? std::optional(static_cast<RailId>(rail)) : std::nullopt;
}

// Returns the descriptor, or minus the error.
inline int CreateStubFile(RailId rail, bool close_on_exec) {
  const int fd = CreateMemoryFile("freeflow-device", kStubFileBytes + Raw(rail),
                                  close_on_exec ? MFD_CLOEXEC : 0);
  // The provider refuses a CQ whose entries are smaller than a completion.
  const uint32_t log2_entry_size = 6;
  if (fd >= 0) Syscall(SYS_pwrite64, fd, &log2_entry_size, sizeof log2_entry_size, 0);
  return fd;
}

// A queue that is always empty.
inline constexpr mminfo kCqStub{.offset = 0, .size = kPageSize};

// Never touched. The kernel places each new mapping below the last, so with falling offsets they
// merge and do not count against vm.max_map_count.
inline mminfo NextWorkQueueStub(uint64_t& count) {
  return {.offset = (kStubPages - 1 - ++count % (kStubPages / 2)) * kPageSize, .size = kPageSize};
}

}  // namespace freeflow::ffl
