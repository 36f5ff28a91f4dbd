// A process cannot trace its own threads, so a short-lived helper that shares its memory does. The
// helper has no thread-local storage of its own and makes only raw system calls.
#include <linux/futex.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <ctime>
#include <utility>

#include "ffl/memory/thread_hold.h"
#include "ffl/runtime/side_stack.h"

// Under this name, a sanitizer's interceptor does not take the helper for a forked child.
extern "C" int __clone(int (*)(void*), void*, int, void*, ...);  // NOLINT

namespace freeflow::ffl {
namespace {

// The kernel sets `stage` to kGone when the helper ends, however it does.
enum Stage : uint32_t { kGone = 0, kStopping, kNeedsPermission, kHolding, kReleasing };

struct Stopped {
  int32_t tid;
  int signal;  // that it was about to take, and must still get
};

// An epoll_wait() that was restarted, with what was left of its timeout.
struct RestartedWait {
  int32_t tid;
  uint64_t stack_pointer;
  int64_t timeout_ms;
  int64_t deadline_ms;
};

std::atomic<uint32_t> stage{kGone};
int helper = 0;
SideStack helper_stack;
std::array<Stopped, kMaxThreads> stopped;
size_t stopped_count = 0;
std::array<RestartedWait, 1024> restarted_waits;

void SetStage(Stage next) {
  stage = next;
  Syscall(SYS_futex, &stage, FUTEX_WAKE, 1);
}

uint32_t AwaitOtherThan(Stage current) {
  while (stage == current) Syscall(SYS_futex, &stage, FUTEX_WAIT, current, nullptr);
  return stage;
}

// Without this, frequent registrations would put off an event loop's timeout for ever. The
// shortened timeout also tells the same call from a new one the next time.
void ShortenEpollTimeout(int32_t tid, user_regs_struct& registers) {
  const auto timeout_ms = static_cast<int32_t>(registers.r10);
  if (timeout_ms <= 0) return;
  timespec time{};
  Syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &time);
  const int64_t now_ms = time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
  RestartedWait& wait = restarted_waits[tid % restarted_waits.size()];
  if (wait.tid != tid || wait.stack_pointer != registers.rsp || wait.timeout_ms != timeout_ms) {
    wait = {tid, registers.rsp, timeout_ms, now_ms + timeout_ms};
  }
  wait.timeout_ms = std::clamp<int64_t>(wait.deadline_ms - now_ms, 0, timeout_ms - 1);
  registers.r10 = wait.timeout_ms;
}

// Most blocking calls restart by themselves after a ptrace stop. These fail with EINTR instead (see
// signal(7)), having done nothing, so they can be told to restart too.
void RestartInterruptedCall(int32_t tid) {
  constexpr int64_t kRestartUnlessHandled = -514;  // ERESTARTNOHAND
  constexpr std::array kCalls = {
      SYS_epoll_wait, SYS_epoll_pwait,  SYS_epoll_pwait2, SYS_rt_sigtimedwait, SYS_semop,
      SYS_semtimedop, SYS_io_getevents, SYS_accept,       SYS_accept4,         SYS_recvfrom,
      SYS_recvmsg,    SYS_recvmmsg,     SYS_sendto,       SYS_sendmsg,         SYS_read,
      SYS_readv,      SYS_write,        SYS_writev};
  user_regs_struct registers{};
  if (Syscall(SYS_ptrace, PTRACE_GETREGS, tid, nullptr, &registers) != 0) return;
  const auto call = static_cast<int64_t>(registers.orig_rax);
  if (static_cast<int64_t>(registers.rax) != -EINTR ||
      std::ranges::find(kCalls, call) == kCalls.end()) {
    return;
  }
  registers.rax = kRestartUnlessHandled;
  if (call == SYS_epoll_wait || call == SYS_epoll_pwait) ShortenEpollTimeout(tid, registers);
  Syscall(SYS_ptrace, PTRACE_SETREGS, tid, nullptr, &registers);
}

void AwaitStop(Stopped& thread) {
  int status = 0;
  if (Syscall(SYS_wait4, thread.tid, &status, __WALL, nullptr) < 0 || !WIFSTOPPED(status)) return;
  if (status >> 16 == 0) {
    thread.signal = WSTOPSIG(status);
  } else if (WSTOPSIG(status) == SIGTRAP) {
    RestartInterruptedCall(thread.tid);
  }
}

bool Seize(const ThreadList& threads, int32_t tid, bool& asked) {
  int64_t result = Syscall(SYS_ptrace, PTRACE_SEIZE, tid, nullptr, 0);
  if (result == -ESRCH || (result != 0 && !threads.RunsUserCode(tid))) return true;
  if (result != 0 && !std::exchange(asked, true)) {
    SetStage(kNeedsPermission);
    AwaitOtherThan(kNeedsPermission);
    result = Syscall(SYS_ptrace, PTRACE_SEIZE, tid, nullptr, 0);
  }
  if (result != 0) return false;
  Syscall(SYS_ptrace, PTRACE_INTERRUPT, tid, nullptr, 0);
  stopped[stopped_count++] = {tid, 0};
  return true;
}

bool StopAll(ThreadList& threads) {
  bool asked = false;
  for (auto fresh = threads.FindNew(); !fresh.empty(); fresh = threads.FindNew()) {
    const size_t first = stopped_count;
    const bool all =
        std::ranges::all_of(fresh, [&](int32_t tid) { return Seize(threads, tid, asked); });
    for (size_t i = first; i < stopped_count; ++i) AwaitStop(stopped[i]);
    if (!all) return false;
  }
  return threads.ok();
}

int HelperMain(void* threads) {
  Syscall(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
  stopped_count = 0;
  if (StopAll(*static_cast<ThreadList*>(threads))) {
    SetStage(kHolding);
    AwaitOtherThan(kHolding);
  }
  for (size_t i = 0; i < stopped_count; ++i) {
    Syscall(SYS_ptrace, PTRACE_DETACH, stopped[i].tid, nullptr, stopped[i].signal);
  }
  return 0;
}

// A seccomp filter may answer ptrace by killing the caller, so the helper is not risked again.
bool helper_was_killed = false;

}  // namespace

bool HoldByTracer(ThreadList& threads) {
  void* stack = helper_stack.Top();
  if (stack == nullptr || helper_was_killed) return false;
  stage = kStopping;
  // With no exit signal, the program's wait() and SIGCHLD handler never see the helper.
  helper =
      __clone(HelperMain, stack, CLONE_VM | CLONE_FILES | CLONE_UNTRACED | CLONE_CHILD_CLEARTID,
              &threads, nullptr, nullptr, &stage);
  if (helper < 0) return false;
  if (AwaitOtherThan(kStopping) == kNeedsPermission) {
    Syscall(SYS_prctl, PR_SET_PTRACER, helper);  // Yama lets a child trace only on request
    uint32_t expected = kNeedsPermission;
    stage.compare_exchange_strong(expected, kStopping);
    Syscall(SYS_futex, &stage, FUTEX_WAKE, 1);
    AwaitOtherThan(kStopping);
  }
  if (stage == kHolding) return true;
  int status = 0;
  Syscall(SYS_wait4, helper, &status, __WALL, nullptr);
  helper_was_killed = WIFSIGNALED(status);
  return false;
}

void ReleaseFromTracer() {
  SetStage(kReleasing);
  Syscall(SYS_wait4, helper, nullptr, __WALL, nullptr);
}

}  // namespace freeflow::ffl
