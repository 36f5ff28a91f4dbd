#include "ffl/memory/fork/fork_copy.h"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>

#include "ffl/memory/arena/arena.h"
#include "ffl/memory/fork/fork_trap.h"
#include "ffl/memory/hold/thread_hold.h"
#include "ffl/memory/move/page_copy.h"
#include "ffl/runtime/diagnostics.h"
#include "ffl/runtime/side_stack.h"
#include "ffl/runtime/signals.h"

namespace freeflow::ffl {
namespace {

// The one fork under way. None of this is on the program's stack, which both sides share for now.
struct Fork {
  std::vector<PageMove> pages;
  std::array<int, 2> copied = {-1, -1};  // a pipe that the child closes when it has its copies
  bool separated = false;
  std::array<int64_t, 5> arguments{};
  int64_t result = -ENOMEM;
};
Fork* current = nullptr;
SideStack copy_stack;

void CopyInChild(void* /*unused*/) {
  SparseReader reader(sharing.arena.load()->fd());
  for (const PageMove& move : current->pages) {
    if (CopyForChild(reader, move) == 0) continue;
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
  ThreadHold hold(ThreadHold::Means::kTracerOrSignal);
  if (!hold.ok()) {
    Warn("a thread of the program does not stop, so fork() cannot copy the registered pages");
    return;
  }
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

// False if they cannot be listed. The caller holds the lock on the pages.
bool ListPages() {
  std::optional<std::vector<PageMove>> pages = sharing.arena.load()->MappedIn(kAddressSpace);
  if (pages) current->pages = std::move(*pages);
  return pages.has_value();
}

int64_t OnClone(const std::array<int64_t, 5>& arguments) {
  const SignalsBlocked blocked;
  const std::scoped_lock lock(sharing.pages_mutex);
  // The allocators are locked by now, and can unmap no more.
  if (current->copied[0] < 0 || !ListPages()) {
    Warn("fork() needs three free descriptors to copy the registered pages; close some");
    return -ENOMEM;
  }
  current->arguments = arguments;
  if (ThreadHold::Prepare()) copy_stack.Run(CloneAndSeparate, nullptr);
  return current->result;
}

void Finish() {
  delete current;
  current = nullptr;
}

}  // namespace

void PrepareMemoryForFork() {
  sharing.registration_mutex.lock();
  {
    const std::scoped_lock lock(sharing.pages_mutex);
    const Arena* arena = sharing.arena;
    if (arena == nullptr || arena->empty()) return;
    current = new Fork;
    if (!CanTrapFork()) ListPages();
  }
  copy_stack.Top();
  Syscall(SYS_pipe2, current->copied.data(), O_CLOEXEC);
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
  sharing.calls_under_way = 0;
  ForgetOwnThreadsInChild();
}

}  // namespace freeflow::ffl
