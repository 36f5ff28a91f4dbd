#include "ffl/interpose/fork_calls.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdarg>

#include "ffl/interpose/fork_handlers.h"
#include "ffl/memory/arena/arena.h"
#include "ffl/memory/fork/fork_copy.h"
#include "ffl/memory/fork/fork_trap.h"
#include "ffl/memory/hold/threads.h"
#include "ffl/runtime/diagnostics.h"
#include "ffl/runtime/next_symbol.h"
#include "ffl/runtime/side_stack.h"

namespace freeflow::ffl {
namespace {

constinit NextSymbol<pid_t()> next_fork("fork");
constinit NextSymbol<pid_t()> next_bare_fork("_Fork");
constinit NextSymbol<int(int (*)(void*), void*, int, void*, ...)> next_clone("clone");

// Signal handlers call it, and dlsym() is not safe there.
[[gnu::constructor]] void ResolveEarly() { next_bare_fork.Resolve(); }

// The one call under way, whose results are no concern of the program's stack.
Mutex call_mutex;
SideStack call_stack;
int64_t (*call_to_make)() = nullptr;
std::array<int64_t, 6> clone_arguments{};
int64_t call_result = 0;

bool HasArenaPages() {
  if (sharing.arena == nullptr) return false;
  const std::scoped_lock lock(sharing.pages_mutex);
  return !sharing.arena.load()->empty();
}

// Without the trap, both processes use the arena's pages for a moment. That is safe only if no
// other thread writes to them, and the child's thread control block is not on one.
bool IsSafeWithoutTrap() {
  const std::scoped_lock lock(sharing.pages_mutex);
  const Arena& arena = *sharing.arena;
  const auto block = reinterpret_cast<uintptr_t>(__builtin_thread_pointer());
  const auto parts = arena.MappedIn({PageDown(block), PageUp(block) + kPageSize});
  return parts && parts->empty() && ThreadList().FindNew().empty();
}

// Without the trap, both sides return from the system call onto the stack that made it.
int64_t CallOnSideStack(int64_t (*call)(), const std::array<int64_t, 6>& arguments = {}) {
  if (!CanTrapFork() && !IsSafeWithoutTrap()) {
    Warn(
        "under Valgrind or before Linux 5.11, a process with registered memory can fork only if it "
        "has one thread and no thread-local region; use posix_spawn(), or deregister first");
    return -ENOMEM;
  }
  const std::scoped_lock lock(call_mutex);
  call_to_make = call;
  clone_arguments = arguments;
  return call_stack.Run([](void*) { call_result = call_to_make(); }, nullptr) ? call_result
                                                                              : -ENOMEM;
}

int64_t WithHandlers(int64_t (*call)()) {
  PrepareMemoryForFork();
  const int64_t result = call();
  result == 0 ? ResetLibraryInChild() : ResumeMemoryInParent();
  return result;
}

int64_t CloneWithHandlers() {
  return WithHandlers([] {
    const auto [flags, stack, parent_tid, child_tid, tls, unused] = clone_arguments;
    return Syscall(SYS_clone, flags, stack, parent_tid, child_tid, tls);
  });
}

}  // namespace

std::optional<int64_t> ForkBySystemCall(int64_t number, const std::array<int64_t, 6>& arguments) {
  if (!HasArenaPages()) return std::nullopt;
  if (number == SYS_fork) return CallOnSideStack(CloneWithHandlers, {SIGCHLD});
  if (number == SYS_clone3) return -ENOSYS;  // its callers then use clone
  if ((arguments[0] & CLONE_VM) != 0) return std::nullopt;
  if ((arguments[0] & (CLONE_FILES | CLONE_SETTLS)) == 0 && arguments[1] == 0)
    return CallOnSideStack(CloneWithHandlers, arguments);
  Warn(
      "a process that has registered memory cannot clone a child with a copy of its memory but "
      "with shared descriptors or other thread-local storage; use fork()");
  return -EINVAL;
}

void ResetForkCallsInChild() { call_mutex.Reset(); }

}  // namespace freeflow::ffl

namespace ffl = freeflow::ffl;

extern "C" {

pid_t fork() noexcept {
  if (!ffl::HasArenaPages()) return ffl::next_fork();
  return static_cast<pid_t>(ffl::ResultOrSetErrno(
      ffl::CallOnSideStack([] { return ffl::ResultOrMinusErrno(ffl::next_fork()); })));
}

pid_t _Fork() noexcept {  // NOLINT(bugprone-reserved-identifier)
  if (!ffl::HasArenaPages()) return ffl::next_bare_fork();
  return static_cast<pid_t>(ffl::ResultOrSetErrno(ffl::CallOnSideStack([] {
    return ffl::WithHandlers([] { return ffl::ResultOrMinusErrno(ffl::next_bare_fork()); });
  })));
}

int clone(int (*run)(void*), void* stack, int flags, void* argument, ...) noexcept {
  va_list rest;
  va_start(rest, argument);
  auto* parent_tid = va_arg(rest, pid_t*);
  auto* tls = va_arg(rest, void*);
  auto* child_tid = va_arg(rest, pid_t*);
  va_end(rest);
  const std::optional<int64_t> result =
      run == nullptr || stack == nullptr || (flags & CLONE_VM) != 0
          ? std::nullopt
          : ffl::ForkBySystemCall(SYS_clone,
                                  {static_cast<uint32_t>(flags), 0, ffl::SyscallWord(parent_tid),
                                   ffl::SyscallWord(child_tid)});
  if (!result) return ffl::next_clone(run, stack, flags, argument, parent_tid, tls, child_tid);
  if (*result != 0) return static_cast<int>(ffl::ResultOrSetErrno(*result));
  std::pair child(run, argument);
  ffl::CallOnStack(
      &child,
      [](void* start) {
        const auto [function, value] = *static_cast<decltype(child)*>(start);
        ffl::Syscall(SYS_exit, function(value));
      },
      ffl::PointerTo<void>(reinterpret_cast<uintptr_t>(stack) / 16 * 16));
  return 0;
}

}  // extern "C"
