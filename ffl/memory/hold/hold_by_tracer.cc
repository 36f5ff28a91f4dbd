// A process cannot trace its own threads, so a helper that shares its memory does.
#include <linux/futex.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/user.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <utility>

#include "ffl/memory/hold/interrupted_call.h"
#include "ffl/memory/hold/sleep_time.h"
#include "ffl/memory/hold/thread_hold.h"
#include "ffl/processor/registers.h"
#include "ffl/runtime/clock.h"
#include "ffl/runtime/helper_process.h"
#include "ffl/runtime/side_stack.h"
#include "ffl/runtime/signals.h"

namespace freeflow::ffl {
namespace {

// The kernel sets `stage` to kGone when the helper ends, however it does.
enum Stage : uint32_t { kGone = 0, kStopping, kNeedsPermission, kHolding, kReleasing };

// A thread that is slow to stop may be waiting for one that has stopped, in a page fault for one.
constexpr int64_t kTimeToStop = kSecond / 2;

constexpr uint64_t kChildSignal = BitOfSignal(SIGCHLD);

struct Tracee {
  enum class State : uint8_t { kInterrupted, kStopped, kDetached };

  int32_t tid;
  State state;
  int signal;  // that it was about to take, and must still get
  SleepSample sleep;
};

std::atomic<uint32_t> stage{kGone};
int64_t helper = 0;
SideStack helper_stack;
ThreadList* thread_list = nullptr;
std::array<Tracee, kMaxThreads> tracee_room;

void SetStage(Stage next) {
  stage = next;
  Syscall(SYS_futex, &stage, FUTEX_WAKE, 1);
}

uint32_t AwaitOtherThan(Stage current) {
  while (stage == current) Syscall(SYS_futex, &stage, FUTEX_WAIT, current, nullptr);
  return stage;
}

class Tracer {
 public:
  // False if a thread cannot be traced.
  bool StopAll() {
    for (auto fresh = threads_.FindNew(); !fresh.empty(); fresh = threads_.FindNew()) {
      const bool all = std::ranges::all_of(fresh, [this](int32_t tid) { return Seize(tid); });
      const bool in_time = AwaitStops();
      if (!all) return false;
      if (in_time) continue;
      threads_.Forget();
      count_ = 0;
    }
    return threads_.ok();
  }

  void DetachStopped() {
    for (Tracee& thread : tracees()) {
      if (thread.state != Tracee::State::kStopped) continue;
      Syscall(SYS_ptrace, PTRACE_DETACH, thread.tid, nullptr, thread.signal);
      thread.state = Tracee::State::kDetached;
    }
  }

 private:
  std::span<Tracee> tracees() const { return std::span(tracee_room).first(count_); }

  bool Seize(int32_t tid) {
    const auto needs_stop = [&] {
      const ThreadStat::Kind kind = threads_.StatOf(tid).kind;
      return kind == ThreadStat::Kind::kUser || kind == ThreadStat::Kind::kIoPoller;
    };
    const std::optional<BlockedCall> call = threads_.CallOf(tid);
    // io_uring's threads have no address to return to.
    if ((!call || call->return_address == 0) && !needs_stop()) return true;
    int64_t result = Syscall(SYS_ptrace, PTRACE_SEIZE, tid, nullptr, 0);
    if (result != 0 && !needs_stop()) return true;
    if (result != 0 && !std::exchange(asked_, true)) {
      SetStage(kNeedsPermission);
      AwaitOtherThan(kNeedsPermission);
      result = Syscall(SYS_ptrace, PTRACE_SEIZE, tid, nullptr, 0);
    }
    if (result != 0) return false;
    // Most idle threads wait on a futex, whose deadline the kernel keeps.
    const bool is_timed = call && call->number != SYS_futex && MayTimeOutFromStart(call->number);
    tracee_room[count_++] = {tid, Tracee::State::kInterrupted, 0,
                             is_timed ? SampleSleep(threads_, tid) : SleepSample{}};
    Syscall(SYS_ptrace, PTRACE_INTERRUPT, tid, nullptr, 0);
    return true;
  }

  // False if that took too long. All threads then run again.
  bool AwaitStops() {
    const int64_t deadline = NowNanoseconds() + kTimeToStop;
    for (bool in_time = true;;) {
      const bool all = std::ranges::count_if(tracees(), [this](Tracee& thread) {
                         return thread.state == Tracee::State::kInterrupted && !TakeStop(thread);
                       }) == 0;
      if (!in_time) DetachStopped();
      if (all) return in_time;
      const timespec wait = TimespecOf(10 * kMillisecond);
      if (Syscall(SYS_rt_sigtimedwait, &kChildSignal, nullptr, &wait, sizeof kChildSignal) < 0)
        ForgetEnded();
      in_time = in_time && NowNanoseconds() < deadline;
    }
  }

  // The end of the first thread is reported only with that of the last.
  void ForgetEnded() {
    for (Tracee& thread : tracees()) {
      if (thread.state == Tracee::State::kInterrupted &&
          threads_.StatOf(thread.tid).kind == ThreadStat::Kind::kEnded) {
        thread.state = Tracee::State::kDetached;
      }
    }
  }

  // False if it has neither stopped nor ended.
  bool TakeStop(Tracee& thread) {
    int status = 0;
    const int64_t result = Syscall(SYS_wait4, thread.tid, &status, __WALL | WNOHANG, nullptr);
    if (result == 0) return false;
    const bool stopped = result > 0 && WIFSTOPPED(status);
    thread.state = stopped ? Tracee::State::kStopped : Tracee::State::kDetached;
    if (stopped && status >> 16 == 0) thread.signal = WSTOPSIG(status);
    // A traced thread is woken even by a signal that it ignores. The kernel still gives EINTR if
    // the signal has a handler.
    if (stopped) ResumeCall(thread);
    return true;
  }

  void ResumeCall(const Tracee& thread) {
    constexpr int64_t kRestartUnlessHandled = -514;  // ERESTARTNOHAND
    user_regs_struct saved{};
    const auto registers = RegistersIn(saved);
    if (Syscall(SYS_ptrace, PTRACE_GETREGS, thread.tid, nullptr, &saved) != 0 ||
        static_cast<int64_t>(registers.number) < 0 || !registers.IsReturningFromCall() ||
        registers.instruction_pointer == 0) {
      return;
    }
    const auto& words = registers.arguments;
    CallRegisters stopped{{static_cast<int64_t>(registers.number)},
                          static_cast<int64_t>(registers.result),
                          registers.stack_pointer,
                          registers.instruction_pointer};
    for (size_t i = 0; i < words.size(); ++i) stopped.call.arguments[i] = SyscallWord(*words[i]);
    // The kernel would restart such a call with all of its timeout.
    if (stopped.result == kRestartUnlessHandled && MayHaveTimeout(stopped.call.number))
      stopped.result = -EINTR;
    // The stop was one more sleep. After any other, the sample is of an earlier call.
    const bool slept_on = thread.sleep.last_ran != 0 &&
                          SampleSleep(threads_, thread.tid).sleeps == thread.sleep.sleeps + 1;
    const uint64_t room = (registers.stack_pointer - kRedZoneBytes - sizeof(Resumption)) / 16 * 16;
    const std::optional<CallRegisters> next =
        PlanResumption(stopped, PointerTo<Resumption>(room), slept_on,
                       clocks_.StartOf(slept_on ? thread.sleep : SleepSample{}));
    if (!next) return;
    for (size_t i = 0; i < words.size(); ++i) *words[i] = next->call.arguments[i];
    registers.number = next->call.number;
    registers.result = kRestartUnlessHandled;
    registers.stack_pointer = next->stack_pointer;
    registers.instruction_pointer = registers.call_return_address = next->return_address;
    Syscall(SYS_ptrace, PTRACE_SETREGS, thread.tid, nullptr, &saved);
  }

  ThreadList& threads_ = *thread_list;
  SchedulerClocks clocks_;
  size_t count_ = 0;
  bool asked_ = false;
};

void HelperMain() {
  Syscall(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
  // With the program's action, SIGCHLD might not come for a stop.
  const KernelSignalAction by_default{};
  Syscall(SYS_rt_sigaction, SIGCHLD, &by_default, nullptr, sizeof by_default.mask);
  Syscall(SYS_rt_sigprocmask, SIG_BLOCK, &kChildSignal, nullptr, sizeof kChildSignal);
  Tracer tracer;
  if (tracer.StopAll()) {
    SetStage(kHolding);
    AwaitOtherThan(kHolding);
  }
  tracer.DetachStopped();
}

// A seccomp filter may answer ptrace by killing the caller, so the helper is not risked again.
bool helper_was_killed = false;

}  // namespace

bool PrepareTracer() { return helper_stack.Top() != nullptr; }

bool HoldByTracer(ThreadList& threads) {
  if (helper_was_killed) return false;
  stage = kStopping;
  thread_list = &threads;
  helper = StartHelper(HelperMain, helper_stack.Top(), stage);
  if (helper < 0) return false;
  if (AwaitOtherThan(kStopping) == kNeedsPermission) {
    Syscall(SYS_prctl, PR_SET_PTRACER, helper);  // Yama lets a child trace only on request
    uint32_t expected = kNeedsPermission;
    stage.compare_exchange_strong(expected, kStopping);
    Syscall(SYS_futex, &stage, FUTEX_WAKE, 1);
    AwaitOtherThan(kStopping);
  }
  if (stage == kHolding) return true;
  helper_was_killed = WIFSIGNALED(AwaitHelper(helper));
  return false;
}

void ReleaseFromTracer() {
  SetStage(kReleasing);
  AwaitHelper(helper);
}

}  // namespace freeflow::ffl
