// Registration may have split what the program knows as one mapping, and a mapping of the arena
// must not grow. So each part is remapped as it is, and the growth is private memory.
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstdarg>

#include "ffl/interpose/private_pages.h"
#include "ffl/memory/relay/relayed_range.h"
#include "ffl/runtime/next_symbol.h"

namespace freeflow::ffl {
namespace {

constinit NextSymbol<void*(void*, size_t, size_t, int, ...)> next_mremap("mremap");

// dlsym() may allocate, and an allocator may be the first to call this.
[[gnu::constructor]] void ResolveEarly() { next_mremap.Resolve(); }

struct Remapping {
  Range old;
  uint64_t new_length;
  int flags;
  uintptr_t target;

  bool Has(int flag) const { return (flags & flag) != 0; }
  bool MustMove() const { return Has(MREMAP_FIXED | MREMAP_DONTUNMAP); }
  uint64_t growth() const { return std::max(new_length, old.length()) - old.length(); }
  Range kept() const { return {old.start, old.start + std::min(new_length, old.length())}; }
  Range destination() const { return {target, target + new_length}; }

  // The kernel refuses any other before it changes anything.
  bool IsValid() const {
    return old.start % kPageSize == 0 && old.start < old.end && new_length != 0 &&
           !Has(~(MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP)) &&
           (!MustMove() || Has(MREMAP_MAYMOVE)) &&
           (!Has(MREMAP_DONTUNMAP) || new_length == old.length()) &&
           (!Has(MREMAP_FIXED) || (target % kPageSize == 0 && !destination().Overlaps(old)));
  }
};

// Whether the program can take these for one private mapping.
bool WereOneMapping(const std::vector<Mapping>& parts, Range pages) {
  uint64_t length = 0;
  for (const Mapping& part : parts) {
    if (part.protection == parts[0].protection &&
        (!part.shared || sharing.arena.load()->Contains(part))) {
      length += part.length();
    }
  }
  return length == pages.length();
}

// Extends the mapping that ends at `end`. Returns a negative number if that fails.
int64_t Grow(uintptr_t end, uint64_t growth, int placement) {
  const std::vector<PageMove> last = ArenaPartsOf({end - kPageSize, end});
  if (!last.empty()) return MapAsPrivate(last.front(), {end, end + growth}, placement);
  return Syscall(SYS_mremap, end - kPageSize, kPageSize, kPageSize + growth, 0);
}

int64_t MigrationPart(const Mapping& part, uintptr_t to, uint64_t growth, int flags) {
  const bool in_arena = sharing.arena.load()->Contains(part);
  const int64_t result = Syscall(SYS_mremap, part.start, part.length(),
                                 part.length() + (in_arena ? 0 : growth), flags | MREMAP_FIXED, to);
  if (result < 0 || !in_arena) return result;
  if ((flags & MREMAP_DONTUNMAP) != 0) {
    for (const PageMove& left : ArenaPartsOf(part.range()))
      MapAsPrivate(left, left.pages, MAP_FIXED);
  }
  return growth == 0 ? result : Grow(to + part.length(), growth, MAP_FIXED);
}

int64_t RemapInParts(const Remapping& call, const std::vector<Mapping>& parts) {
  if (!call.MustMove()) {
    if (Grow(call.old.end, call.growth(), MAP_FIXED_NOREPLACE) >= 0)
      return static_cast<int64_t>(call.old.start);
    if (!call.Has(MREMAP_MAYMOVE)) return -ENOMEM;
  }
  const int64_t moved =
      Syscall(SYS_mmap, call.target, call.new_length, parts.back().protection,
              MAP_PRIVATE | MAP_ANONYMOUS | (call.Has(MREMAP_FIXED) ? MAP_FIXED : 0), -1, 0);
  if (moved < 0) return moved;
  sharing.arena.load()->NoteRemapping();
  for (const Mapping& part : parts) {
    const int64_t result = MigrationPart(part, moved + (part.start - call.old.start),
                                         &part == &parts.back() ? call.growth() : 0, call.flags);
    if (result < 0) return result;
  }
  if (call.kept() != call.old) Syscall(SYS_munmap, call.kept().end, call.old.end - call.kept().end);
  return moved;
}

int64_t RemapUnderLock(const Remapping& call) {
  const std::scoped_lock lock(sharing.pages_mutex);
  const std::optional<std::vector<Mapping>> parts = MappingsIn(call.kept());
  if (!parts) return -ENOMEM;
  if (WereOneMapping(*parts, call.kept())) return RemapInParts(call, *parts);
  if (!ArenaPartsOf(call.kept()).empty()) return -EFAULT;
  return Syscall(SYS_mremap, call.old.start, call.old.length(), call.new_length, call.flags,
                 call.target);
}

bool HasRegisteredPages(Range pages) {
  if (IsAnyRelayedIn(pages)) return true;
  const std::scoped_lock lock(sharing.pages_mutex);
  return !ArenaPartsOf(pages).empty();
}

}  // namespace

int64_t Remap(int64_t (*call)(void*, size_t, size_t, int, void*), void* address, size_t length,
              size_t new_length, int flags, void* target) {
  const CallUnderWay under_way;
  const Remapping remapping{PagesOf(address, length), PageUp(new_length), flags,
                            reinterpret_cast<uintptr_t>(target)};
  if (sharing.arena == nullptr || !remapping.IsValid())
    return call(address, length, new_length, flags, target);
  RescueRelayedIn({remapping.kept().end, remapping.old.end});
  if (remapping.Has(MREMAP_FIXED)) RescueRelayedIn(remapping.destination());
  if (!remapping.MustMove() && remapping.growth() == 0)
    return call(address, length, new_length, flags, target);
  if (HasRegisteredPages(remapping.old)) {
    // UCX, Open MPI and libfabric hook libc's mremap() to keep their caches of regions true. This
    // call changes nothing, but they hear of it. They may deregister in there.
    call(address, length, length, 0, nullptr);
  } else if (const int64_t result = call(address, length, new_length, flags, target);
             result != -EFAULT) {
    return result;  // EFAULT may come of the parts that pages leave behind when they move out
  }
  const RelayPause pause(remapping.kept());
  const int64_t result = RemapUnderLock(remapping);
  if (result >= 0) pause.Follow(remapping.kept(), result);
  return result;
}

}  // namespace freeflow::ffl

extern "C" void* mremap(void* address, size_t length, size_t new_length, int flags, ...) noexcept {
  namespace ffl = freeflow::ffl;
  va_list rest;
  va_start(rest, flags);
  void* target = (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0 ? va_arg(rest, void*) : nullptr;
  va_end(rest);
  const auto call = [](void* start, size_t bytes, size_t new_bytes, int how, void* to) {
    return ffl::ResultOrMinusErrno(
        reinterpret_cast<int64_t>(ffl::next_mremap(start, bytes, new_bytes, how, to)));
  };
  return ffl::PointerTo<void>(
      ffl::ResultOrSetErrno(ffl::Remap(call, address, length, new_length, flags, target)));
}
