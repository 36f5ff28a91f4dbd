// Parks each thread in a handler of the signal that glibc keeps for setuid() and its like. No
// program can use or block that one, so none loses a signal, and glibc's own uses are passed on.
//
// A handler is not told which call it has interrupted. So a thread that sleeps is signalled just
// after its call has been read from /proc. One that runs gets the signal from a timer on its CPU
// time, which the kernel fires only on the way back to user space, when no call is under way.
#include <linux/futex.h>
#include <ucontext.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <utility>

#include "ffl/memory/hold/interrupted_call.h"
#include "ffl/memory/hold/sleep_time.h"
#include "ffl/memory/hold/thread_hold.h"
#include "ffl/processor/registers.h"
#include "ffl/runtime/clock.h"
#include "ffl/runtime/signals.h"

namespace freeflow::ffl {
namespace {

constexpr int kSetXidSignal = 33;
constexpr int64_t kCheckInterval = kMillisecond / 4;
constexpr int64_t kTimeToPark = 10 * kSecond;

struct Parking {
  int32_t tid;
  int timer;  // negative if it has none
  bool signalled;
  // Set before the signal.
  std::optional<BlockedCall> call;
  int64_t call_began;
  std::atomic<uint32_t> parked_for;
};

KernelSignalAction glibc_action;
// A hold is in force while this is odd. The signals of an earlier one carry another value.
std::atomic<uint32_t> hold{0};
std::atomic<uint32_t> arrivals{0};
std::array<Parking, kMaxThreads> parkings;

// From its first store on, this must not write to the stack, which may be what moves.
[[gnu::noinline]] void Park(Parking& parking, uint32_t this_hold) {
  parking.parked_for = this_hold;
  ++arrivals;
  Syscall(SYS_futex, &arrivals, FUTEX_WAKE_PRIVATE, 1);
  while (hold == this_hold) Syscall(SYS_futex, &hold, FUTEX_WAIT_PRIVATE, this_hold, nullptr);
}

// The call from which the thread has just returned. Negative if there is none, or none is known.
int64_t CallNumberOf(const SavedRegisters<greg_t>& registers,
                     const std::optional<BlockedCall>& seen) {
  const auto address = static_cast<uint64_t>(registers.instruction_pointer);
  if (!registers.IsReturningFromCall()) return -1;
  if (address == reinterpret_cast<uint64_t>(ResumptionReturn))
    return PointerTo<Resumption>(registers.stack_pointer)->next.number;
  if (seen && seen->number != SYS_restart_syscall && seen->return_address == address &&
      seen->stack_pointer == static_cast<uint64_t>(registers.stack_pointer)) {
    return seen->number;
  }
  return CallNumberBefore(PointerTo<const uint8_t>(address));
}

// Whether one of the program's handlers runs next, which ends the call as it should.
bool HasHandledSignal(const ucontext_t& interrupted) {
  uint64_t pending = 0;
  Syscall(SYS_rt_sigpending, &pending, sizeof pending);
  pending &= ~interrupted.uc_sigmask.__val[0];
  for (int signal = 1; pending != 0; ++signal, pending >>= 1) {
    KernelSignalAction action{};
    if ((pending & 1) == 0 || signal == kSetXidSignal) continue;
    Syscall(SYS_rt_sigaction, signal, nullptr, &action, sizeof action.mask);
    if (reinterpret_cast<uintptr_t>(action.handler) > reinterpret_cast<uintptr_t>(SIG_IGN))
      return true;
  }
  return false;
}

void ResumeCall(const SavedRegisters<greg_t>& registers, const std::optional<BlockedCall>& seen,
                int64_t began, Resumption& room) {
  const auto& words = registers.arguments;
  CallRegisters stopped{{CallNumberOf(registers, seen)},
                        registers.result,
                        static_cast<uint64_t>(registers.stack_pointer),
                        static_cast<uint64_t>(registers.instruction_pointer)};
  if (stopped.call.number < 0) return;
  for (size_t i = 0; i < words.size(); ++i) stopped.call.arguments[i] = *words[i];
  const bool was_asleep = seen && seen->return_address == stopped.return_address;
  const std::optional<CallRegisters> next =
      PlanResumption(stopped, &room, was_asleep, was_asleep ? began : NowNanoseconds());
  if (!next) return;
  for (size_t i = 0; i < words.size(); ++i) *words[i] = next->call.arguments[i];
  registers.number = next->call.number;
  registers.stack_pointer = static_cast<greg_t>(next->stack_pointer);
  registers.instruction_pointer =
      static_cast<greg_t>(next->return_address - kSyscallInstructionBytes);
}

void OnSignal(int signal, siginfo_t* info, void* context) {
  if (info->si_code != SI_QUEUE && info->si_code != SI_TIMER) {
    glibc_action.handler(signal, info, context);
    return;
  }
  const auto value = reinterpret_cast<uint64_t>(info->si_value.sival_ptr);
  const auto index = static_cast<uint32_t>(value);
  const auto this_hold = static_cast<uint32_t>(value >> 32);
  if (this_hold != hold || index >= kMaxThreads) return;
  Parking& parking = parkings[index];
  const bool was_sent = info->si_code == SI_QUEUE;
  const std::optional<BlockedCall> seen = was_sent ? parking.call : std::nullopt;
  const int64_t began = parking.call_began;
  Park(parking, this_hold);
  // It outlasts this frame: signals are blocked until the stack pointer has been set to it.
  Resumption room;
  auto& interrupted = *static_cast<ucontext_t*>(context);
  if (was_sent && !HasHandledSignal(interrupted))
    ResumeCall(RegistersIn(interrupted), seen, began, room);
}

sigval ValueFor(const Parking& parking) {
  return {.sival_ptr = PointerTo<void>(uint64_t{hold} << 32 | (&parking - parkings.data()))};
}

void StartTimer(Parking& parking) {
  // The clock of another thread's CPU time, as pthread_getcpuclockid() would give it.
  const auto clock = static_cast<clockid_t>(~static_cast<uint32_t>(parking.tid) << 3 | 6);
  sigevent event{ValueFor(parking), kSetXidSignal, SIGEV_THREAD_ID};
  event._sigev_un._tid = parking.tid;
  const itimerspec at_once{.it_value = {.tv_nsec = 1}};
  if (Syscall(SYS_timer_create, clock, &event, &parking.timer) == 0)
    Syscall(SYS_timer_settime, parking.timer, 0, &at_once, nullptr);
}

void StopTimer(Parking& parking) {
  if (parking.timer >= 0) Syscall(SYS_timer_delete, std::exchange(parking.timer, -1));
}

// False if it is not parked yet.
bool TryToPark(const ThreadList& threads, Parking& parking, SchedulerClocks& clocks) {
  if (parking.parked_for == hold) return true;
  const SleepSample sleep = SampleSleep(threads, parking.tid);
  const ThreadStat stat = threads.StatOf(parking.tid);
  if (stat.kind != ThreadStat::Kind::kUser) return true;
  if (parking.signalled) return false;
  if (!stat.asleep && parking.timer < 0) StartTimer(parking);
  if (!stat.asleep && parking.timer >= 0) return false;
  StopTimer(parking);
  parking.call_began = clocks.StartOf(sleep);
  parking.call = threads.CallOf(parking.tid);
  // It must have slept all along, or those two may be of a call that is over.
  const SleepSample again = SampleSleep(threads, parking.tid);
  if (stat.asleep && (again.sleeps != sleep.sleeps || again.last_ran != sleep.last_ran))
    return false;
  if (parking.parked_for == hold) return true;
  siginfo_t info{};
  info.si_signo = kSetXidSignal;
  info.si_code = SI_QUEUE;
  info.si_value = ValueFor(parking);
  parking.signalled =
      Syscall(SYS_rt_tgsigqueueinfo, Syscall(SYS_getpid), parking.tid, kSetXidSignal, &info) == 0;
  return false;
}

bool AwaitParked(const ThreadList& threads, std::span<Parking> fresh) {
  SchedulerClocks clocks;
  const int64_t deadline = NowNanoseconds() + kTimeToPark;
  for (;;) {
    const uint32_t seen = arrivals;
    bool all = true;
    for (Parking& parking : fresh) all = TryToPark(threads, parking, clocks) && all;
    if (all || NowNanoseconds() > deadline) return all;
    const timespec wait = TimespecOf(kCheckInterval);
    Syscall(SYS_futex, &arrivals, FUTEX_WAIT_PRIVATE, seen, &wait);
  }
}

bool ParkAll(ThreadList& threads) {
  size_t count = 0;
  for (auto tids = threads.FindNew(); !tids.empty(); tids = threads.FindNew()) {
    const std::span<Parking> fresh = std::span(parkings).subspan(count, tids.size());
    for (const int32_t tid : tids) {
      Parking& parking = parkings[count++];
      parking.tid = tid;
      parking.timer = -1;
      parking.signalled = false;
    }
    const bool all = AwaitParked(threads, fresh);
    for (Parking& parking : fresh) StopTimer(parking);
    if (!all) return false;
  }
  return threads.ok();
}

}  // namespace

bool HoldBySignal(ThreadList& threads) {
  // glibc installs its handler with the first thread. It ignores a signal of ours that comes late.
  Syscall(SYS_rt_sigaction, kSetXidSignal, nullptr, &glibc_action, sizeof glibc_action.mask);
  if ((glibc_action.flags & SA_SIGINFO) == 0) return false;
  KernelSignalAction ours = glibc_action;
  ours.handler = OnSignal;
  ours.mask = UINT64_MAX;
  ++hold;
  Syscall(SYS_rt_sigaction, kSetXidSignal, &ours, nullptr, sizeof ours.mask);
  if (ParkAll(threads)) return true;
  ReleaseFromSignal();
  return false;
}

void ReleaseFromSignal() {
  ++hold;
  Syscall(SYS_futex, &hold, FUTEX_WAKE_PRIVATE, INT_MAX);
  Syscall(SYS_rt_sigaction, kSetXidSignal, &glibc_action, nullptr, sizeof glibc_action.mask);
}

}  // namespace freeflow::ffl
