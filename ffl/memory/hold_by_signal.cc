// Parks each thread in a handler of the signal that glibc keeps for setuid() and its like. No
// program can use or block that one, so none loses a signal, and glibc's own uses are passed on.
#include <linux/futex.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <ctime>

#include "ffl/memory/thread_hold.h"
#include "ffl/runtime/syscall.h"

namespace freeflow::ffl {
namespace {

constexpr int kSetXidSignal = 33;
constexpr timespec kCheckInterval{.tv_nsec = 1'000'000};
constexpr int kMostChecks = 10'000;

KernelSignalAction glibc_action;
// A hold is in force while this is odd. The signals of an earlier one carry another value.
std::atomic<uint32_t> hold{0};
std::atomic<uint32_t> arrivals{0};
std::array<int32_t, kMaxThreads> signalled;
std::array<std::atomic<uint32_t>, kMaxThreads> parked_for;

// From its first store on, this must not write to the stack, which may be what moves.
[[gnu::noinline]] void Park(uint32_t index, uint32_t this_hold) {
  parked_for[index] = this_hold;
  ++arrivals;
  Syscall(SYS_futex, &arrivals, FUTEX_WAKE_PRIVATE, 1);
  while (hold == this_hold) Syscall(SYS_futex, &hold, FUTEX_WAIT_PRIVATE, this_hold, nullptr);
}

void OnSignal(int signal, siginfo_t* info, void* context) {
  if (info->si_code != SI_QUEUE) {
    glibc_action.handler(signal, info, context);
    return;
  }
  const auto value = reinterpret_cast<uint64_t>(info->si_value.sival_ptr);
  const auto index = static_cast<uint32_t>(value);
  const auto this_hold = static_cast<uint32_t>(value >> 32);
  if (this_hold == hold && index < kMaxThreads) Park(index, this_hold);
}

bool Signal(int32_t tid, size_t index) {
  siginfo_t info{};
  info.si_signo = kSetXidSignal;
  info.si_code = SI_QUEUE;
  info.si_value.sival_ptr = PointerTo<void>(uint64_t{hold} << 32 | index);
  const int64_t result =
      Syscall(SYS_rt_tgsigqueueinfo, Syscall(SYS_getpid), tid, kSetXidSignal, &info);
  return result == 0 || result == -ESRCH;
}

bool AwaitParked(const ThreadList& threads, size_t index) {
  for (int checks = 0; checks < kMostChecks;) {
    const uint32_t seen = arrivals;
    if (parked_for[index] == hold) return true;
    if (Syscall(SYS_futex, &arrivals, FUTEX_WAIT_PRIVATE, seen, &kCheckInterval) != -ETIMEDOUT)
      continue;
    if (!threads.RunsUserCode(signalled[index])) return true;
    ++checks;
  }
  return false;
}

bool ParkAll(ThreadList& threads) {
  size_t count = 0;
  for (auto fresh = threads.FindNew(); !fresh.empty(); fresh = threads.FindNew()) {
    const size_t first = count;
    for (const int32_t tid : fresh) {
      signalled[count] = tid;
      if (!Signal(tid, count++)) return false;
    }
    for (size_t i = first; i < count; ++i) {
      if (!AwaitParked(threads, i)) return false;
    }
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
