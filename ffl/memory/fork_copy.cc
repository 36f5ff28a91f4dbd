#include "ffl/memory/fork_copy.h"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>

#include "ffl/memory/fork_trap.h"
#include "ffl/memory/sharing.h"
#include "ffl/memory/thread_hold.h"
#include "ffl/runtime/next_symbol.h"
#include "ffl/runtime/side_stack.h"

namespace freeflow::ffl {
namespace {

// The one fork under way. None of this is on the program's stack, which both sides share for now.
struct Fork {
  std::vector<PageMove> pages;
  std::array<int, 2> copied = {-1, -1};  // a pipe that the child closes when it has its copies
  bool separated = false;
  std::array<int64_t, 5> arguments{};
  int64_t result = 0;
};
Fork* current = nullptr;
SideStack copy_stack;

void CopyInChild(void* /*unused*/) {
  for (const PageMove& move : current->pages) {
    if (CopyOutOfFile(sharing.arena.load()->fd(), move) == 0) continue;
    // Going on would write to the parent's memory.
    Warn("no memory for a forked child's copy of the registered pages");
    Syscall(SYS_exit_group, EXIT_FAILURE);
  }
  for (const int fd : current->copied) Syscall(SYS_close, fd);
  current->separated = true;
}

void WaitInParent() {
  Syscall(SYS_close, current->copied[1]);
  char nothing = 0;
  while (Syscall(SYS_read, current->copied[0], &nothing, 1) == -EINTR) {
  }
  Syscall(SYS_close, current->copied[0]);
  current->separated = true;
}

void CloneAndSeparate(void* /*unused*/) {
  ThreadHold hold;
  const auto [flags, stack, parent_tid, child_tid, tls] = current->arguments;
  // The kernel would write the child's id while that page may still be the parent's.
  const int64_t result =
      Syscall(SYS_clone, flags & ~CLONE_CHILD_SETTID, stack, parent_tid, child_tid, tls);
  current->result = result;
  if (result != 0) {
    WaitInParent();
    return;
  }
  hold.Abandon();
  CopyInChild(nullptr);
  if (flags & CLONE_CHILD_SETTID)
    *PointerTo<int32_t>(child_tid) = static_cast<int32_t>(Syscall(SYS_gettid));
}

void ListPages() {
  current->pages = sharing.arena.load()->MappedIn({0, kAddressSpaceEnd}).value_or(current->pages);
}

int64_t OnClone(const std::array<int64_t, 5>& arguments) {
  const SignalsBlocked blocked;
  const std::scoped_lock lock(sharing.pages_mutex);
  ListPages();  // again, now that the allocators are locked and can unmap no more
  current->arguments = arguments;
  return copy_stack.Run(CloneAndSeparate, nullptr) ? current->result : -ENOMEM;
}

void Finish() {
  delete current;
  current = nullptr;
}

// Without the trap, both sides return from the system call onto the stack that called fork().
constinit NextSymbol<pid_t()> next_fork("fork");
Mutex fork_stack_mutex;
SideStack fork_stack;
pid_t fork_result = 0;

pid_t ForkOnSideStack() {
  const std::scoped_lock lock(fork_stack_mutex);
  if (fork_stack.Run([](void*) { fork_result = next_fork(); }, nullptr)) return fork_result;
  errno = ENOMEM;
  return -1;
}

}  // namespace

void PrepareMemoryForFork() {
  sharing.registration_mutex.lock();
  const Arena* arena = sharing.arena;
  if (arena == nullptr || arena->empty()) return;
  current = new Fork;
  ListPages();
  copy_stack.Top();
  if (Syscall(SYS_pipe2, current->copied.data(), O_CLOEXEC) != 0) {
    Warn("no descriptor is free, so fork() cannot wait for the child's copy of registered memory");
  }
  ArmForkTrap(OnClone);
}

void ResumeMemoryInParent() {
  if (current != nullptr) {
    DisarmForkTrap();
    if (!current->separated) WaitInParent();
    Finish();
  }
  sharing.registration_mutex.unlock();
}

void SeparateMemoryInChild() {
  if (current != nullptr) {
    DisarmForkTrap();
    if (!current->separated) {
      const SignalsBlocked blocked;
      copy_stack.Run(CopyInChild, nullptr);
    }
    Finish();
  }
  sharing.arena = nullptr;
  sharing.registration_mutex.Reset();
  sharing.pages_mutex.Reset();
  fork_stack_mutex.Reset();
  ForgetOwnThreadsInChild();
}

}  // namespace freeflow::ffl

extern "C" pid_t fork() noexcept {
  namespace ffl = freeflow::ffl;
  return ffl::sharing.arena == nullptr ? ffl::next_fork() : ffl::ForkOnSideStack();
}
