#include "ffl/memory/tidying.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include <algorithm>
#include <deque>
#include <utility>

#include "ffl/memory/arena/admission.h"
#include "ffl/memory/files/mapped_file.h"
#include "ffl/memory/fork/fork_trap.h"
#include "ffl/memory/hold/threads.h"
#include "ffl/runtime/clock.h"
#include "ffl/runtime/thread.h"

namespace freeflow::ffl {
namespace {

// Smaller runs stay: they are cheap to keep, and each would cost a mapping outside the arena too.
constexpr uint64_t kLargeRunBytes = uint64_t{1} << 20;
constexpr uint64_t kHugePageBytes = uint64_t{2} << 20;

// Both are under the lock on the pages.
uint64_t idle_after_tidying = 0;
bool sweeper_runs = false;

// Whether a run would serve the program worse in the arena than outside it.
bool MustLeave(const Arena& arena, Range offsets) {
  return !CanTrapFork() ||
         std::ranges::any_of(arena.traits().EntriesIn(offsets), [](const auto& part) {
           const Advice& advice = part.value.advice;
           return part.value.never_idle || advice.Has(MADV_WIPEONFORK) ||
                  (advice.Has(MADV_HUGEPAGE) && part.range.length() >= kHugePageBytes);
         });
}

void MoveOut(Arena& arena, std::span<const PageMove> parts) {
  std::vector<PageMove> moves;
  std::deque<MappedFile> origins;
  for (PageMove part : parts) {
    if (const PageTraits traits = arena.TraitsAt(part.offset); traits.origin) {
      const MappedFile& file = origins.emplace_back(*traits.origin, O_RDONLY, Effort::kIfEasy);
      part.origin = file.fd();
      part.origin_offset = part.offset + traits.origin_shift;
      if (!file.Reaches(part.origin_offset + part.pages.length())) continue;
    }
    AppendInParts(part, moves);
  }
  MoveOutOfFile(arena.fd(), moves, Effort::kIfEasy);
  for (const PageMove& move : moves) {
    if (move.moved != 0) arena.Remove({move.offset, move.offset + move.moved});
  }
}

void MoveOutLargeRuns(Arena& arena) {
  std::vector<PageMove> parts = arena.Sweep(Arena::kAllOffsets);
  RangeMap<bool> large;
  for (const auto& run : arena.idle().EntriesIn(Arena::kAllOffsets)) {
    if (run.range.length() >= kLargeRunBytes) large.Set(run.range, true);
  }
  std::erase_if(parts, [&](const PageMove& part) { return !large.Overlaps(part.offsets()); });
  MoveOut(arena, parts);
}

// glibc's free() unmaps without a call that the library could see, and the program may never make
// another verb. So while more than the allowance has to stay, a thread looks for unmapped pages.
void* SweepWhileOverAllowance(void* /*unused*/) {
  Syscall(SYS_prctl, PR_SET_NAME, "freeflow-sweep");
  for (AddOwnThread();;) {
    Nap(kSecond);
    const std::scoped_lock lock(sharing.pages_mutex);
    Arena& arena = *sharing.arena;
    arena.Sweep(Arena::kAllOffsets);
    sweeper_runs = arena.idle().total_length() > kIdleAllowanceBytes;
    if (sweeper_runs) continue;
    RemoveOwnThread();  // while no hold is in force, since a thread's end uses the program's heap
    return nullptr;
  }
}

// True if the caller must start the sweeper.
bool Tidy(Arena& arena, std::span<const Range> held) {
  const std::scoped_lock lock(sharing.registration_mutex);
  const std::scoped_lock pages_lock(sharing.pages_mutex);
  idle_after_tidying = std::min(idle_after_tidying, arena.idle().total_length());
  for (const Range offsets : held) {
    for (const Range idle : arena.Release(offsets)) {
      if (MustLeave(arena, idle)) MoveOut(arena, arena.Sweep(idle));
    }
  }
  if (arena.idle().total_length() > idle_after_tidying + kIdleAllowanceBytes) {
    MoveOutLargeRuns(arena);
    idle_after_tidying = arena.idle().total_length();
  }
  return arena.idle().total_length() > kIdleAllowanceBytes && !std::exchange(sweeper_runs, true);
}

}  // namespace

void ReleaseAndTidy(Arena& arena, std::span<const Range> held) {
  if (!Tidy(arena, held) || StartDetachedThread(SweepWhileOverAllowance, nullptr) == 0) return;
  const std::scoped_lock lock(sharing.pages_mutex);
  sweeper_runs = false;
}

void ResetTidyingInChild() {
  idle_after_tidying = 0;
  sweeper_runs = false;
}

}  // namespace freeflow::ffl
