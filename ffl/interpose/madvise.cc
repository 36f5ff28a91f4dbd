#include <sys/mman.h>

#include <cerrno>

#include "ffl/interpose/private_pages.h"
#include "ffl/memory/relay/relayed_range.h"
#include "ffl/runtime/next_symbol.h"

namespace freeflow::ffl {
namespace {

constexpr int kDontNeedLocked = 24;  // MADV_DONTNEED_LOCKED
constexpr int kGuardInstall = 102;   // MADV_GUARD_INSTALL

constinit NextSymbol<int(void*, size_t, int)> next_madvise("madvise");

// dlsym() may allocate, and an allocator may be the first to call this.
[[gnu::constructor]] void ResolveEarly() { next_madvise.Resolve(); }

bool Discards(int advice) {
  return advice == MADV_DONTNEED || advice == MADV_FREE || advice == kDontNeedLocked ||
         advice == kGuardInstall;
}

// The kernel refuses to discard locked pages, and stops at the first.
bool IsKept(uintptr_t address, int advice) {
  return advice != kDontNeedLocked && PageSettings::IsLocked(address);
}

void RescueRelayed(Range pages, int advice) {
  if (!IsAnyRelayedIn(pages)) return;
  const Arena* arena = sharing.arena;
  for (const Mapping& mapping : MappingsIn(pages).value_or(std::vector<Mapping>{})) {
    if (IsKept(mapping.start, advice) ||
        (advice == MADV_FREE && mapping.file.inode != 0 && !arena->Contains(mapping))) {
      return;
    }
    if (!mapping.shared || arena->Contains(mapping)) RescueRelayedIn(mapping.range());
  }
}

// As with a real NIC, the program gets fresh pages while a region keeps the old ones.
int64_t ReplaceArenaPages(Range pages, int advice) {
  const std::scoped_lock lock(sharing.pages_mutex);
  for (const PageMove& part : ArenaPartsOf(pages)) {
    if (IsKept(part.pages.start, advice)) break;
    if (advice == MADV_FREE && sharing.arena.load()->TraitsAt(part.offset).origin) break;
    if (const int64_t result = MapAsPrivate(part, part.pages, MAP_FIXED); result < 0) return result;
  }
  return 0;
}

void NoteAdvice(Range pages, int advice) {
  const std::scoped_lock lock(sharing.pages_mutex);
  for (const PageMove& part : ArenaPartsOf(pages))
    sharing.arena.load()->NoteAdvice(part.offsets(), advice);
}

// The kernel takes this advice only for private memory, so fork() follows it for the arena's pages.
int64_t WipeOnFork(Range pages) {
  const std::scoped_lock lock(sharing.pages_mutex);
  Arena& arena = *sharing.arena;
  const auto advise = [](Range some) {
    return Syscall(SYS_madvise, some.start, some.length(), MADV_WIPEONFORK);
  };
  for (const PageMove& part : ArenaPartsOf(pages)) {
    if (const int64_t result = advise({pages.start, part.pages.start})) return result;
    if (arena.TraitsAt(part.offset).origin) return -EINVAL;
    arena.NoteAdvice(part.offsets(), MADV_WIPEONFORK);
    pages.start = part.pages.end;
  }
  return advise(pages);
}

bool HasArenaPages(Range pages) {
  const std::scoped_lock lock(sharing.pages_mutex);
  return !ArenaPartsOf(pages).empty();
}

}  // namespace

int64_t Advise(int64_t (*call)(void*, size_t, int), void* address, size_t length, int advice) {
  const CallUnderWay under_way;
  if (sharing.arena == nullptr) return call(address, length, advice);
  const Range pages = PagesOf(address, length);
  if (advice == MADV_WIPEONFORK && HasArenaPages(pages)) return WipeOnFork(pages);
  if (advice == MADV_REMOVE && HasArenaPages(pages)) return -EINVAL;
  if (Discards(advice)) {
    RescueRelayed(pages, advice);
    if (const int64_t error = ReplaceArenaPages(pages, advice)) return error;
  }
  if (!Advice().Take(advice)) return call(address, length, advice);
  // Another thread may move the pages out just after the call, or in just before it.
  NoteAdvice(pages, advice);
  const int64_t result = call(address, length, advice);
  NoteAdvice(pages, advice);
  return result;
}

}  // namespace freeflow::ffl

extern "C" int madvise(void* address, size_t length, int advice) noexcept {
  namespace ffl = freeflow::ffl;
  const auto call = [](void* start, size_t bytes, int value) {
    return ffl::ResultOrMinusErrno(ffl::next_madvise(start, bytes, value));
  };
  return static_cast<int>(ffl::ResultOrSetErrno(ffl::Advise(call, address, length, advice)));
}
