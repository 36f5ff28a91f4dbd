#include "ffl/memory/sharing.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>

#include "ffl/memory/arena/admission.h"
#include "ffl/memory/tidying.h"
#include "ffl/runtime/diagnostics.h"
#include "ffl/runtime/valgrind.h"

namespace freeflow::ffl {
namespace {

// Each move is followed by a new look at the mappings, which other threads may keep changing.
constexpr int kMostLooks = 16;

Arena& TheArena() {
  if (sharing.arena == nullptr) sharing.arena = new Arena;
  return *sharing.arena;
}

int CheckMappings(const std::vector<Mapping>& mappings, Range pages, bool writable) {
  const int needed = PROT_READ | (writable ? PROT_WRITE : 0);
  uint64_t usable = 0;
  for (const Mapping& mapping : mappings) {
    if (mapping.IsOfDevice()) {
      Warn("a device's memory cannot be registered; copy it to ordinary memory: ", mapping.name);
      return EFAULT;
    }
    if ((mapping.protection & needed) == needed) usable += mapping.length();
  }
  if (usable == pages.length()) return 0;
  Explain("part of that range is unmapped, or lacks the access that was asked for");
  return EFAULT;
}

int Refuse(MoveResult result) {
  const auto refuse = [](int error, std::string_view reason) {
    Warn(reason);
    return error;
  };
  switch (result) {
    case MoveResult::kPinned:
      return refuse(EBUSY,
                    "something else has pinned those pages, such as an io_uring's fixed buffer or "
                    "CUDA; register the memory before it is pinned, or take it from ibv_malloc()");
    case MoveResult::kBusy:
      return refuse(EBUSY,
                    "those pages have stayed pinned or under I/O for 10 seconds; register the "
                    "memory before it is put to that use, or take it from ibv_malloc()");
    case MoveResult::kWatched:
      return refuse(EBUSY,
                    "a userfaultfd watches those pages; register the memory before it is watched");
    case MoveResult::kCannotHold:
      return refuse(EBUSY,
                    "a thread of the program does not stop for registration; register the memory "
                    "before that thread starts, or take it from ibv_malloc()");
    case MoveResult::kCannotCheck:
      return refuse(EAGAIN,
                    "cannot check whether those pages are pinned, which takes two short-lived "
                    "processes; raise the limit on processes, or use ibv_malloc()");
    case MoveResult::kNoPlace:
      return refuse(ENOMEM,
                    "too many stale regions at one address; deregister memory before unmapping it");
    case MoveResult::kNoMemory:
      return refuse(ENOMEM,
                    "out of memory or of mappings; raise vm.max_map_count, or register fewer "
                    "ranges");
    default:
      Explain("part of that range cannot be read, or another thread is changing its mappings");
      return EFAULT;
  }
}

// The caller can do without the move.
int PassOver(MoveResult result) {
  static constinit std::atomic<bool> warned = false;
  if (result == MoveResult::kCannotHold && !warned.exchange(true)) {
    Warn(
        "this process is traced or may not use ptrace, so memory that it registers while it has "
        "several threads is relayed, which is slower; ibv_malloc() avoids that");
  }
  return EAGAIN;
}

}  // namespace

int OpenArena() {
  const std::scoped_lock lock(sharing.registration_mutex);
  const std::scoped_lock pages_lock(sharing.pages_mutex);
  const int error = TheArena().Open();
  return error == 0 ? TheArena().fd() : -error;
}

SharedRange::~SharedRange() {
  // In a forked child, it is the parent's.
  if (arena_ != nullptr && arena_ == sharing.arena) ReleaseAndTidy(*arena_, held_);
}

void SharedRange::Hold(Range offsets) {
  arena_->Hold(offsets);
  if (held_.empty() || held_.back().end != offsets.start) held_.push_back(offsets);
  held_.back().end = offsets.end;
}

int SharedRange::ListShared(std::span<const Mapping> mappings, Effort effort, ExtentList& extents) {
  for (const Mapping& mapping : mappings) {
    if (arena_->Contains(mapping)) {
      const Range offsets{mapping.offset, mapping.offset + mapping.length()};
      if (!arena_->Fill(offsets)) return ENOMEM;
      Hold(offsets);
      pieces_.push_back({offsets, true});
      extents.Add({arena_->fd(), offsets.start, offsets.length()});
    } else {
      pieces_.push_back({mapping.range(), false});
      if (const int error = extents.AddShared(mapping, writable_, effort)) return error;
    }
  }
  extents.Trim(bytes_.start % kPageSize, bytes_.length());
  return 0;
}

int SharedRange::Share(uintptr_t address, uint64_t length, bool writable, Effort effort,
                       ExtentList& extents) {
  if (length == 0 || address + length < address) return EINVAL;
  if (address + length > kAddressSpaceEnd) return EFAULT;
  bytes_ = {address, address + length};
  writable_ = writable;
  const Range pages{PageDown(bytes_.start), PageUp(bytes_.end)};

  const std::scoped_lock lock(sharing.registration_mutex);
  const std::scoped_lock pages_lock(sharing.pages_mutex);
  arena_ = &TheArena();
  if (const int error = arena_->Open()) return error;
  MoveResult result = MoveResult::kChanged;
  for (int looks = 0; looks < kMostLooks; ++looks) {
    const std::optional<std::vector<Mapping>> mappings = MappingsIn(pages);
    if (!mappings) {
      Warn("cannot read /proc/thread-self/maps; mount /proc, and keep a descriptor free");
      return ENOMEM;
    }
    if (const int error = CheckMappings(*mappings, pages, writable)) return error;
    if (std::ranges::all_of(*mappings, &Mapping::shared))
      return ListShared(*mappings, effort, extents);
    // Valgrind cannot trap fork(), and it sees the relay's writes, which it would not the router's.
    if (effort == Effort::kIfEasy && IsUnderValgrind()) return EAGAIN;
    result = Admit(*arena_, *mappings, pages == bytes_, effort);
    if (result != MoveResult::kDone && result != MoveResult::kChanged) break;
  }
  return effort == Effort::kIfEasy ? PassOver(result) : Refuse(result);
}

std::optional<uint64_t> SharedRange::FindOrigin() const {
  if (held_.size() != 1 || !std::ranges::all_of(pieces_, &Piece::in_arena)) return std::nullopt;
  return held_.front().start + bytes_.start % kPageSize;
}

int SharedRange::ListAgain(ExtentList& extents) const {
  const std::scoped_lock lock(sharing.registration_mutex);
  const std::scoped_lock pages_lock(sharing.pages_mutex);
  for (const auto& [range, in_arena] : pieces_) {
    if (in_arena) {
      extents.Add({arena_->fd(), range.start, range.length()});
      continue;
    }
    const auto mappings = MappingsIn(range);
    if (!mappings || CheckMappings(*mappings, range, writable_) != 0 ||
        !std::ranges::all_of(*mappings, &Mapping::shared)) {
      Warn(
          "a shared mapping that is still registered has been unmapped; deregister it before a "
          "move");
      return EFAULT;
    }
    for (const Mapping& mapping : *mappings) {
      if (const int error = extents.AddShared(mapping, writable_, Effort::kUtmost)) return error;
    }
  }
  extents.Trim(bytes_.start % kPageSize, bytes_.length());
  return 0;
}

int SharedRange::Allocate(uint64_t length, uintptr_t& address) {
  if (length == 0 || length >= kAddressSpaceEnd) return ENOMEM;
  length = PageUp(length);
  const std::scoped_lock lock(sharing.registration_mutex);
  const std::scoped_lock pages_lock(sharing.pages_mutex);
  arena_ = &TheArena();
  if (const int error = arena_->Open()) return error;
  // A private mapping first, so that the kernel picks the address and refuses absurd sizes.
  const int64_t reserved = Syscall(SYS_mmap, nullptr, length, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (reserved < 0) return ErrorOf(reserved);
  address = reserved;
  const std::optional<uint64_t> offset = arena_->FindPlace({address, address + length});
  if (!offset || Syscall(SYS_mmap, address, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                         arena_->fd(), *offset) < 0) {
    Syscall(SYS_munmap, address, length);
    return ENOMEM;
  }
  arena_->Add({*offset, *offset + length}, {.never_idle = true, .may_be_hole = true});
  Hold({*offset, *offset + length});
  return 0;
}

}  // namespace freeflow::ffl
