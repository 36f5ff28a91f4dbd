// A short-lived process that shares this one's memory and descriptors. It makes only raw system
// calls, and has no exit signal, so the program's wait() and SIGCHLD handler never see it.
#pragma once

#include <sched.h>
#include <sys/wait.h>

#include <atomic>

#include "ffl/runtime/syscall.h"

namespace freeflow::ffl {

// Returns its id, or minus the error. The kernel clears and wakes `running` when it ends.
inline int64_t StartHelper(void (*main)(), void* stack_top, std::atomic<uint32_t>& running) {
  return CloneOnStack(CLONE_VM | CLONE_FILES | CLONE_UNTRACED | CLONE_CHILD_CLEARTID, stack_top,
                      main, &running);
}

// Returns its wait status.
inline int AwaitHelper(int64_t helper) {
  int status = 0;
  Syscall(SYS_wait4, helper, &status, __WALL, nullptr);
  return status;
}

}  // namespace freeflow::ffl
