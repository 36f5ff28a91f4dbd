#include "ffl/memory/page_mover.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "ffl/memory/thread_hold.h"
#include "ffl/runtime/diagnostics.h"
#include "ffl/runtime/memory_file.h"
#include "ffl/runtime/side_stack.h"

namespace freeflow::ffl {
namespace {

// A step has two copies of this much. The program's threads run between two holds.
constexpr uint64_t kStepBytes = uint64_t{2} << 20;
constexpr uint64_t kBytesPerHold = uint64_t{32} << 20;

SideStack side_stack;

// `call` is SYS_pread64 or SYS_pwrite64.
int Transfer(int64_t call, int file, const PageMove& move) {
  for (uint64_t done = 0; done < move.length;) {
    const int64_t size =
        Syscall(call, file, move.address + done, move.length - done, move.offset + done);
    if (size <= 0) return size == 0 ? EIO : ErrorOf(size);
    done += size;
  }
  return 0;
}

int StepIn(int file, const PageMove& move) {
  if (const int error = Transfer(SYS_pwrite64, file, move)) return error;
  return ErrorOf(Syscall(SYS_mmap, move.address, move.length, move.protection,
                         MAP_SHARED | MAP_FIXED | MAP_POPULATE, file, move.offset));
}

int StepOut(int file, const PageMove& move) {
  if (const int error = CopyOutOfFile(file, move)) return error;
  PunchHole(file, move.offset, move.length);
  return 0;
}

// Lives in the library's own memory, since the caller's stack may move while it is being updated.
struct Job {
  int (*step)(int, const PageMove&);
  int file;
  std::span<const PageMove> moves;
  uint64_t done;  // of the first move
  int error;
} job;

void RunUnderOneHold(void* /*unused*/) {
  const ThreadHold hold;
  if (!hold.ok()) job.error = EAGAIN;
  for (uint64_t bytes = 0; job.error == 0 && !job.moves.empty() && bytes < kBytesPerHold;) {
    const PageMove& move = job.moves.front();
    const uint64_t length = std::min(move.length - job.done, std::max(kStepBytes, move.page_bytes));
    job.error = job.step(
        job.file, {move.address + job.done, length, move.protection, move.offset + job.done});
    bytes += length;
    job.done += length;
    if (job.done == move.length) {
      job.moves = job.moves.subspan(1);
      job.done = 0;
    }
  }
}

// The first thread's stack grows only from its lowest mapping, so that one must stay what it is.
[[gnu::noinline]] void ExtendStack() {
  std::array<volatile char, 2 * kPageSize> below;
  below[0] = 0;
}

int Run(int (*step)(int, const PageMove&), int file, std::span<const PageMove> moves) {
  ExtendStack();
  job = {step, file, moves, 0, 0};
  while (job.error == 0 && !job.moves.empty()) {
    const SignalsBlocked blocked;
    if (!side_stack.Run(RunUnderOneHold, nullptr)) return ENOMEM;
  }
  if (job.error == EAGAIN)
    Warn("cannot pause this program's threads to move its pages; is /proc mounted?");
  return job.error;
}

}  // namespace

int MoveIntoFile(int file, std::span<const PageMove> moves) { return Run(StepIn, file, moves); }

// A cache of regions may watch these pages with userfaultfd, and replacing a watched mapping waits
// for the watching thread. So the watch is ended before that thread is held, by mapping the same
// pages over themselves.
int MoveOutOfFile(int file, std::span<const PageMove> moves) {
  for (const PageMove& move : moves) {
    Syscall(SYS_mmap, move.address, move.length, move.protection, MAP_SHARED | MAP_FIXED, file,
            move.offset);
  }
  return Run(StepOut, file, moves);
}

// A fresh mapping in place, unlike one that is filled elsewhere and moved here, merges with its
// neighbours again. So registering and deregistering leaves no trail of mappings.
int CopyOutOfFile(int file, const PageMove& move) {
  constexpr int kWritable = PROT_READ | PROT_WRITE;
  const int64_t mapped = Syscall(SYS_mmap, move.address, move.length, kWritable,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_POPULATE, -1, 0);
  if (mapped < 0) return ErrorOf(mapped);
  if (const int error = Transfer(SYS_pread64, file, move)) {
    Syscall(SYS_mmap, move.address, move.length, move.protection, MAP_SHARED | MAP_FIXED, file,
            move.offset);
    return error;
  }
  if (move.protection != kWritable)
    Syscall(SYS_mprotect, move.address, move.length, move.protection);
  return 0;
}

}  // namespace freeflow::ffl
