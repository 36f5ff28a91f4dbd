// syscall(), by which allocators and memory hooks make the calls that the other interposers follow,
// and by which alone a program makes some others. Also process_vm_writev().
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <cstdarg>

#include "ffl/interpose/fork_calls.h"
#include "ffl/interpose/private_pages.h"
#include "ffl/memory/move/pins.h"
#include "ffl/memory/move/remote_writes.h"
#include "ffl/memory/relay/relayed_range.h"
#include "ffl/runtime/next_symbol.h"

namespace freeflow::ffl {
namespace {

using Arguments = std::array<int64_t, 6>;

constinit NextSymbol<ssize_t(pid_t, const iovec*, uint64_t, const iovec*, uint64_t, uint64_t)>
    next_process_vm_writev("process_vm_writev");

// Null until the constructor has run: dlsym() may allocate, and an allocator may be the caller.
long (*next_syscall)(long, ...) = nullptr;

[[gnu::constructor]] void ResolveEarly() {
  next_syscall = reinterpret_cast<decltype(next_syscall)>(dlsym(RTLD_NEXT, "syscall"));
}

[[gnu::always_inline]] inline int64_t PassOn(int64_t number, const Arguments& arguments) {
  const auto [a, b, c, d, e, f] = arguments;
  if (next_syscall == nullptr) return Syscall(number, a, b, c, d, e, f);
  return ResultOrMinusErrno(next_syscall(number, a, b, c, d, e, f));
}

int64_t PassOnMadvise(void* address, size_t length, int advice) {
  return PassOn(SYS_madvise, {SyscallWord(address), SyscallWord(length), advice});
}

int64_t PassOnMremap(void* address, size_t length, size_t new_length, int flags, void* target) {
  return PassOn(SYS_mremap, {SyscallWord(address), SyscallWord(length), SyscallWord(new_length),
                             flags, SyscallWord(target)});
}

int64_t Follow(int64_t number, const Arguments& arguments) {
  void* address = PointerTo<void>(arguments[0]);
  const auto as_int = [&](size_t index) { return static_cast<int>(arguments[index]); };
  switch (number) {
    case SYS_madvise:
      return Advise(PassOnMadvise, address, arguments[1], as_int(2));
    case SYS_mremap:
      return Remap(PassOnMremap, address, arguments[1], arguments[2], as_int(3),
                   (as_int(3) & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0
                       ? PointerTo<void>(arguments[4])
                       : nullptr);
    case SYS_process_vm_writev: {
      const RemoteWriteLock lock = RemoteWriteLock::ToWriteTo(as_int(0));
      return PassOn(number, arguments);
    }
    case SYS_fork:
    case SYS_clone:
    case SYS_clone3:
      if (const std::optional<int64_t> result = ForkBySystemCall(number, arguments)) return *result;
      break;
    case SYS_mmap:
      if ((as_int(3) & MAP_FIXED) != 0) RescueRelayedIn(PagesOf(address, arguments[1]));
      break;
    case SYS_munmap:
      RescueRelayedIn(PagesOf(address, arguments[1]));
      break;
    case SYS_shmdt:
      RescueRelayedSegment(address);
      break;
    case SYS_userfaultfd:
      NoteUserfaultfd();
      break;
    case SYS_io_setup:
    case SYS_io_uring_setup:
      NotePossiblePinner();
      break;
    default:
      break;
  }
  return PassOn(number, arguments);
}

}  // namespace
}  // namespace freeflow::ffl

namespace ffl = freeflow::ffl;

extern "C" {

long syscall(long number, ...) noexcept {
  ffl::Arguments arguments;
  va_list rest;
  va_start(rest, number);
  for (int64_t& argument : arguments) argument = va_arg(rest, int64_t);
  va_end(rest);
  return ffl::ResultOrSetErrno(ffl::Follow(number, arguments));
}

ssize_t process_vm_writev(pid_t process, const iovec* local, uint64_t local_count,
                          const iovec* remote, uint64_t remote_count, uint64_t flags) noexcept {
  const ffl::RemoteWriteLock lock = ffl::RemoteWriteLock::ToWriteTo(process);
  return ffl::next_process_vm_writev(process, local, local_count, remote, remote_count, flags);
}

}  // extern "C"
