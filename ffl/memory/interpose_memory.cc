// Registered pages are shared underneath, but the program mapped them as private. These keep two
// calls acting as they would on private memory.
#include <sys/mman.h>

#include <cerrno>
#include <cstdarg>

#include "ffl/memory/sharing.h"
#include "ffl/runtime/next_symbol.h"

namespace freeflow::ffl {
namespace {

constinit NextSymbol<int(void*, size_t, int)> next_madvise("madvise");
constinit NextSymbol<void*(void*, size_t, size_t, int, ...)> next_mremap("mremap");

// dlsym() may allocate, and an allocator may be the first to call these.
[[gnu::constructor]] void ResolveEarly() {
  next_madvise.Resolve();
  next_mremap.Resolve();
}

// The caller holds the lock on the pages.
std::vector<PageMove> SharedPartsOf(Range pages) {
  const Arena* arena = sharing.arena;
  if (pages.start % kPageSize != 0 || pages.end <= pages.start || !arena->MayContain(pages))
    return {};
  return arena->MappedIn(pages).value_or(std::vector<PageMove>{});
}

// As with a real NIC, the program gets fresh zero pages while the region keeps the old ones.
void DropSharedPages(Range pages) {
  const std::scoped_lock lock(sharing.pages_mutex);
  for (const PageMove& part : SharedPartsOf(pages)) {
    Syscall(SYS_mmap, part.address, part.length, part.protection,
            MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  }
}

// Registration may have split what the program knows as one mapping, and a shared mapping must not
// grow. So this moves each part as it is, onto new private memory. Returns the address, or minus
// the error.
int64_t RemapInParts(Range old, size_t new_length, int flags, void* target) {
  const std::optional<std::vector<Mapping>> parts = MappingsIn(old.start, old.end);
  if (!parts || parts->empty()) return -ENOMEM;
  const int protection = parts->back().protection;
  const uint64_t old_length = old.end - old.start;
  constexpr int kPrivate = MAP_PRIVATE | MAP_ANONYMOUS;

  if ((flags & MREMAP_FIXED) == 0) {
    const int64_t tail = Syscall(SYS_mmap, old.end, new_length - old_length, protection,
                                 kPrivate | MAP_FIXED_NOREPLACE, -1, 0);
    if (tail >= 0) return static_cast<int64_t>(old.start);
    if ((flags & MREMAP_MAYMOVE) == 0) return -ENOMEM;
  }
  const int64_t moved = Syscall(SYS_mmap, target, new_length, protection,
                                kPrivate | ((flags & MREMAP_FIXED) != 0 ? MAP_FIXED : 0), -1, 0);
  if (moved < 0) return moved;
  sharing.arena.load()->NoteRemapping();
  for (const Mapping& part : *parts) {
    const uint64_t from = part.start - old.start;
    if (from >= new_length) break;
    const uint64_t length = std::min(part.length(), new_length - from);
    const int64_t result = Syscall(SYS_mremap, part.start, length, length,
                                   MREMAP_MAYMOVE | MREMAP_FIXED, moved + from);
    if (result < 0) return result;
  }
  if (new_length < old_length) Syscall(SYS_munmap, old.start + new_length, old_length - new_length);
  return moved;
}

// None if the call is not one to take over.
std::optional<int64_t> RemapShared(Range old, size_t new_length, int flags, void* target) {
  const bool fixed = flags == (MREMAP_MAYMOVE | MREMAP_FIXED);
  const bool grows = (flags & ~MREMAP_MAYMOVE) == 0 && new_length > old.end - old.start;
  const Range to = PagesOf(target, new_length);
  if (new_length == 0 || !(grows || fixed) || (fixed && to.start < old.end && old.start < to.end)) {
    return std::nullopt;
  }
  std::unique_lock lock(sharing.pages_mutex);
  if (SharedPartsOf(old).empty()) return std::nullopt;
  // UCX, Open MPI and libfabric hook libc's mremap() to keep their caches of regions true. This
  // call changes nothing, but they hear of it. They may deregister in there.
  lock.unlock();
  next_mremap(PointerTo<void>(old.start), old.end - old.start, old.end - old.start, 0);
  lock.lock();
  return RemapInParts(old, new_length, flags, target);
}

}  // namespace
}  // namespace freeflow::ffl

namespace ffl = freeflow::ffl;

extern "C" int madvise(void* address, size_t length, int advice) noexcept {
  if ((advice == MADV_DONTNEED || advice == MADV_FREE) && ffl::sharing.arena != nullptr) {
    ffl::DropSharedPages(ffl::PagesOf(address, length));
  }
  return ffl::next_madvise(address, length, advice);
}

extern "C" void* mremap(void* address, size_t length, size_t new_length, int flags, ...) noexcept {
  va_list rest;
  va_start(rest, flags);
  void* target = (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0 ? va_arg(rest, void*) : nullptr;
  va_end(rest);
  if (ffl::sharing.arena != nullptr) {
    const auto result =
        ffl::RemapShared(ffl::PagesOf(address, length), ffl::PageUp(new_length), flags, target);
    if (result && *result >= 0) return ffl::PointerTo<void>(*result);
    if (result) {
      errno = ffl::ErrorOf(*result);
      return MAP_FAILED;
    }
  }
  return ffl::next_mremap(address, length, new_length, flags, target);
}
