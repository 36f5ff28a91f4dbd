#include "ffl/memory/move/page_mover.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "ffl/memory/hold/thread_hold.h"
#include "ffl/memory/move/page_copy.h"
#include "ffl/memory/move/pins.h"
#include "ffl/memory/move/remote_writes.h"
#include "ffl/runtime/clock.h"
#include "ffl/runtime/side_stack.h"
#include "ffl/runtime/signals.h"
#include "ffl/runtime/valgrind.h"

namespace freeflow::ffl {
namespace {

constexpr int64_t kBriefWait = kSecond / 5;
constexpr int64_t kLongestWait = 10 * kSecond;
// The threads stay held for so long while I/O drains, since they might start more.
constexpr int64_t kLongestDrain = 50 * kMillisecond;
// Each guard against growth costs a mapping, which every later move has to look at.
constexpr size_t kMostMappingsForGuards = 128;

SideStack side_stack;

// Lives in the library's own memory, since the caller's stack may move while it is being updated.
struct Job {
  MoveResult (*work)(const ThreadHold&);
  std::span<PageMove> moves;  // of this hold
  SparseReader reader{-1};
  Effort effort;
  int64_t drain_time;
  bool trusts_idle_disks;  // in place of FindPins()
  Pinners pinners;
  MoveResult result;
} job;

MoveResult ResultOf(int error) {
  if (error == 0) return MoveResult::kDone;
  return error == ENOMEM || error == ENOSPC ? MoveResult::kNoMemory : MoveResult::kFault;
}

// Calls `visit` with the mapping of those pages. False if they have none, or several.
template <typename Visit>
bool WithMappingOf(const PageMove& move, Visit visit) {
  bool found = false;
  ForEachMapping(move.pages, [&](const Mapping& mapping) {
    found = found || (mapping.range() == move.pages && mapping.protection == move.protection &&
                      visit(mapping));
  });
  return found;
}

MoveResult AwaitUnpinned(const ThreadHold& hold) {
  const int64_t deadline = NowNanoseconds() + job.drain_time;
  while (!hold.AreIoThreadsIdle()) {
    if (NowNanoseconds() >= deadline) return MoveResult::kBusy;
    Nap(kMillisecond / 10);
  }
  if (job.pinners.io && (job.trusts_idle_disks || HidesIoPins()) && !AwaitIdleDisks(deadline))
    return MoveResult::kBusy;
  for (int64_t nap = kMillisecond / 4; !job.trusts_idle_disks; nap *= 2) {
    const Pins pins = FindPins(job.moves);
    if (pins != Pins::kSome)
      return pins == Pins::kNone ? MoveResult::kDone : MoveResult::kCannotCheck;
    if (!job.pinners.io) return MoveResult::kPinned;
    if (NowNanoseconds() + nap >= deadline) return MoveResult::kBusy;
    Nap(nap);
  }
  return MoveResult::kDone;
}

MoveResult WorkOnMigrationIn(const ThreadHold& hold) {
  for (PageMove& move : job.moves) {
    bool watched = false;
    const bool same = WithMappingOf(move, [&](const Mapping& mapping) {
      if (mapping.shared || mapping.file != move.private_file) return false;
      watched = IsWatchedByUserfaultfd(mapping);
      if (job.pinners.any()) move.advice = Advice::OnForkOf(mapping);
      return true;
    });
    if (!same || watched) return same ? MoveResult::kWatched : MoveResult::kChanged;
    // A gap is read directly, and could hold a guard page.
    if (move.is_gap &&
        Syscall(SYS_madvise, move.pages.start, move.pages.length(), MADV_POPULATE_READ) != 0) {
      return MoveResult::kFault;
    }
  }
  MoveResult result = job.pinners.any() ? AwaitUnpinned(hold) : MoveResult::kDone;
  for (PageMove& move : job.moves) {
    if (result != MoveResult::kDone) break;
    const bool same = WithMappingOf(move, [&](const Mapping& mapping) {
      move.advice = Advice::Of(mapping);
      return true;
    });
    const bool guards = move.is_whole_region && job.pinners.mappings < kMostMappingsForGuards;
    result = same ? ResultOf(CopyIntoFile(job.reader.file(), move, guards)) : MoveResult::kChanged;
  }
  return result;
}

MoveResult WorkOnMigrationOut(const ThreadHold& /*hold*/) {
  if (job.pinners.any()) return MoveResult::kPinned;
  struct stat file{};
  Syscall(SYS_fstat, job.reader.file(), &file);
  for (PageMove& move : job.moves) {
    // One that has changed, or that a cache of regions still watches, is left as it is.
    const bool movable = WithMappingOf(move, [&](const Mapping& mapping) {
      return mapping.file == FileIdentity{file.st_dev, file.st_ino} &&
             mapping.offset == move.offset && !IsWatchedByUserfaultfd(mapping);
    });
    if (const int error = movable ? CopyOutOfFile(job.reader, move) : 0) return ResultOf(error);
  }
  return MoveResult::kDone;
}

void WorkUnderHold() {
  const ThreadHold hold(job.effort == Effort::kUtmost ? ThreadHold::Means::kTracerOrSignal
                                                      : ThreadHold::Means::kTracerOnly);
  if (!hold.ok()) {
    job.result = MoveResult::kCannotHold;
    return;
  }
  job.pinners = FindPinners();
  job.result = job.work(hold);
  NoteOwnMappings();
}

// The first thread's stack grows only from its lowest mapping, so that one must stay what it is.
[[gnu::noinline]] void ExtendStack() {
  std::array<volatile char, 2 * kPageSize> below;
  below[0] = 0;
}

MoveResult RunOneHold(int64_t deadline) {
  const RemoteWriteLock lock = RemoteWriteLock::ToMove(deadline);
  if (lock.timed_out()) return MoveResult::kBusy;
  if (!ThreadHold::Prepare() || !PreparePinCheck()) return MoveResult::kNoMemory;
  // Valgrind has no helper processes, and would take the new mapping for initialised memory.
  if (IsUnderValgrind()) {
    RunOutsideValgrind([] {
      const SignalsBlocked blocked;
      WorkUnderHold();
    });
    return job.result;
  }
  ExtendStack();
  const SignalsBlocked blocked;
  return side_stack.Run([](void*) { WorkUnderHold(); }, nullptr) ? job.result
                                                                 : MoveResult::kNoMemory;
}

// The first try does not wait, since the pages may be pinned for good.
MoveResult RunUntilIdle() {
  constexpr uint64_t kHugePage = uint64_t{2} << 20;
  const int64_t deadline =
      NowNanoseconds() + (job.effort == Effort::kUtmost ? kLongestWait : kBriefWait);
  job.drain_time = 0;
  job.trusts_idle_disks = false;
  MoveResult result = RunOneHold(deadline);
  if (result != MoveResult::kBusy) return result;
  const Range pages{job.moves.front().pages.start, job.moves.back().pages.end};
  if (HasFixedBufferIn(pages)) return MoveResult::kPinned;
  // A fixed buffer in the same huge page makes these look pinned for good.
  const bool may_be_masked =
      !job.pinners.device &&
      HasFixedBufferIn({pages.start / kHugePage * kHugePage, (pages.end | (kHugePage - 1)) + 1});
  for (job.drain_time = kLongestDrain;
       result == MoveResult::kBusy && NowNanoseconds() < deadline;) {
    job.trusts_idle_disks = may_be_masked;
    result = RunOneHold(deadline);
    if (result == MoveResult::kBusy) Nap(kLongestDrain);
  }
  return result;
}

MoveResult Run(MoveResult (*work)(const ThreadHold&), int file, std::span<PageMove> moves,
               Effort effort) {
  job = {.work = work, .reader = SparseReader(file), .effort = effort};
  while (!moves.empty()) {
    size_t count = 0;
    for (uint64_t bytes = 0; count < moves.size() && bytes < kMaxMoveBytes; ++count)
      bytes += moves[count].pages.length();
    job.moves = moves.first(count);
    moves = moves.subspan(count);
    if (const MoveResult result = RunUntilIdle(); result != MoveResult::kDone) return result;
  }
  return MoveResult::kDone;
}

}  // namespace

MoveResult MoveIntoFile(int file, std::span<PageMove> moves, Effort effort) {
  return Run(WorkOnMigrationIn, file, moves, effort);
}

MoveResult MoveOutOfFile(int file, std::span<PageMove> moves, Effort effort) {
  return Run(WorkOnMigrationOut, file, moves, effort);
}

}  // namespace freeflow::ffl
