#include "ffl/memory/sharing.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "ffl/runtime/diagnostics.h"

namespace freeflow::ffl {

constinit SharingState sharing;

namespace {

Arena& TheArena() {
  if (sharing.arena == nullptr) sharing.arena = new Arena;
  return *sharing.arena;
}

int CheckMappings(const std::vector<Mapping>& mappings, Range pages, bool writable) {
  const int needed = PROT_READ | (writable ? PROT_WRITE : 0);
  uint64_t usable = 0;
  for (const Mapping& mapping : mappings) {
    if ((mapping.protection & needed) == needed) usable += mapping.length();
  }
  if (usable == pages.end - pages.start) return 0;
  Explain("part of that range is unmapped, or lacks the access that was asked for");
  return EFAULT;
}

bool IsDeviceMemory(const Mapping& mapping) {
  struct stat status{};
  return mapping.name.starts_with("/dev/") && !mapping.name.starts_with("/dev/zero") &&
         Syscall(SYS_stat, mapping.name.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
}

// glibc's realloc() grows a large block with mremap(), out of reach of any interposer. A shared
// mapping would grow into the offsets of other addresses. But mremap() fails on a block that spans
// two mappings, and realloc() then copies. So the first page of such a block gets a flag that keeps
// it apart. The test is for the header that glibc puts there; a false match does no harm.
void GuardAgainstRealloc(const PageMove& move) {
  constexpr uint64_t kMappedChunk = 2;
  const auto* header = PointerTo<const volatile uint64_t>(move.address);
  if (header[0] == 0 && header[1] % kPageSize == kMappedChunk) {
    Syscall(SYS_madvise, move.address, kPageSize, MADV_RANDOM);
  }
}

}  // namespace

SharedRange::~SharedRange() {
  const std::scoped_lock lock(sharing.registration_mutex);
  const std::scoped_lock pages_lock(sharing.pages_mutex);
  if (arena_ != sharing.arena) return;  // it was the parent's
  for (const Range& offsets : held_) arena_->Release(offsets);
}

void SharedRange::Hold(Range offsets) {
  arena_->Hold(offsets);
  if (held_.empty() || held_.back().end != offsets.start) held_.push_back(offsets);
  held_.back().end = offsets.end;
}

int SharedRange::Plan(const Mapping& mapping, bool writable, std::vector<PageMove>& moves,
                      ExtentList& extents) {
  if (arena_->Contains(mapping)) {
    Hold({mapping.offset, mapping.offset + mapping.length()});
    AddToList({arena_->fd(), mapping.offset, mapping.length()}, extents);
    return 0;
  }
  if (IsDeviceMemory(mapping)) {
    Warn("a device's memory cannot be registered; copy it to ordinary memory: ", mapping.name);
    return EFAULT;
  }
  if (mapping.shared) {
    pieces_.push_back({{mapping.start, mapping.end}, false});
    return extents.AddShared(mapping, writable);
  }

  const uint64_t page = mapping.page_bytes;
  const Range whole{mapping.start / page * page, (mapping.end + page - 1) / page * page};
  const std::optional<uint64_t> offset = arena_->FindPlace(whole);
  if (!offset) {
    Warn("too many stale regions at one address; deregister memory before unmapping it");
    return ENOMEM;
  }
  moves.push_back({whole.start, whole.end - whole.start, mapping.protection, *offset, page});
  Hold({*offset, *offset + moves.back().length});
  AddToList({arena_->fd(), *offset + (mapping.start - whole.start), mapping.length()}, extents);
  return 0;
}

int SharedRange::Share(uintptr_t address, uint64_t length, bool writable, ExtentList& extents) {
  if (length == 0 || address + length < address) return EINVAL;
  if (address + length > kAddressSpaceEnd) return EFAULT;
  const Range pages{PageDown(address), PageUp(address + length)};

  const std::scoped_lock lock(sharing.registration_mutex);
  const std::scoped_lock pages_lock(sharing.pages_mutex);
  arena_ = &TheArena();
  if (const int error = arena_->Open()) return error;
  const std::optional<std::vector<Mapping>> mappings = MappingsIn(pages.start, pages.end);
  if (!mappings) {
    Warn("cannot read /proc/thread-self/maps; mount /proc, and keep a descriptor free");
    return ENOMEM;
  }
  if (const int error = CheckMappings(*mappings, pages, writable)) return error;
  std::vector<PageMove> moves;
  for (const Mapping& mapping : *mappings) {
    if (const int error = Plan(mapping, writable, moves, extents)) return error;
  }
  extents.Trim(address - pages.start, length);
  bytes_ = {address, address + length};
  writable_ = writable;
  return MoveIntoArena(*arena_, moves);
}

void SharedRange::AddToList(const FileRange& range, ExtentList& extents) {
  pieces_.push_back({{range.offset, range.offset + range.length}, true});
  extents.Add(range);
}

int SharedRange::ListAgain(ExtentList& extents) const {
  const std::scoped_lock lock(sharing.registration_mutex);
  const std::scoped_lock pages_lock(sharing.pages_mutex);
  for (const auto& [range, in_arena] : pieces_) {
    if (in_arena) {
      extents.Add({arena_->fd(), range.start, range.end - range.start});
      continue;
    }
    const auto mappings = MappingsIn(range.start, range.end);
    if (!mappings || CheckMappings(*mappings, range, writable_) != 0 ||
        !std::ranges::all_of(*mappings, &Mapping::shared)) {
      Warn(
          "a shared mapping that is still registered has been unmapped; deregister it before a "
          "move");
      return EFAULT;
    }
    for (const Mapping& mapping : *mappings) {
      if (const int error = extents.AddShared(mapping, writable_)) return error;
    }
  }
  extents.Trim(bytes_.start % kPageSize, bytes_.end - bytes_.start);
  return 0;
}

int MoveIntoArena(const Arena& arena, std::span<const PageMove> moves) {
  if (const int error = MoveIntoFile(arena.fd(), moves)) {
    if (error == ENOMEM)
      Warn("out of memory or of mappings; raise vm.max_map_count, or register fewer ranges");
    return error;
  }
  for (const PageMove& move : moves) {
    if ((move.protection & PROT_READ) != 0) GuardAgainstRealloc(move);
  }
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
  Hold({*offset, *offset + length});
  return 0;
}

}  // namespace freeflow::ffl
