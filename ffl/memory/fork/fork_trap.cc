#include "ffl/memory/fork/fork_trap.h"

#include <sched.h>
#include <sys/prctl.h>
#include <ucontext.h>

#include <atomic>
#include <cstring>

#include "ffl/processor/registers.h"
#include "ffl/runtime/signals.h"
#include "ffl/runtime/syscall.h"
#include "ffl/runtime/valgrind.h"

namespace freeflow::ffl {
namespace {

constexpr int kUserDispatchCode = 2;        // SYS_USER_DISPATCH
constexpr uint64_t kHasRestorer = 1 << 26;  // SA_RESTORER
constexpr uint64_t kSigsysBit = BitOfSignal(SIGSYS);

// While this is BLOCK, the armed thread's system calls raise SIGSYS instead.
volatile char selector = SYSCALL_DISPATCH_FILTER_ALLOW;
bool armed = false;
CloneHandler on_clone = nullptr;
KernelSignalAction program_action;
uint64_t program_mask = 0;

// SIGSYS for some other reason, on any thread, is still the program's.
void PassOn(int signal, siginfo_t* info, void* context) {
  const auto handler = reinterpret_cast<uintptr_t>(program_action.handler);
  if (handler > reinterpret_cast<uintptr_t>(SIG_IGN)) {
    program_action.handler(signal, info, context);
  } else if (handler == reinterpret_cast<uintptr_t>(SIG_DFL)) {
    Syscall(SYS_rt_sigaction, SIGSYS, &program_action, nullptr, sizeof program_action.mask);
    Syscall(SYS_tkill, Syscall(SYS_gettid), SIGSYS);
  }
}

void OnTrap(int signal, siginfo_t* info, void* context) {
  if (info->si_code != kUserDispatchCode) {
    PassOn(signal, info, context);
    return;
  }
  selector = SYSCALL_DISPATCH_FILTER_ALLOW;
  auto& interrupted = *static_cast<ucontext_t*>(context);
  const auto registers = RegistersIn(interrupted);
  const int64_t call = info->si_syscall;
  std::array<int64_t, 5> arguments;
  for (size_t i = 0; i < arguments.size(); ++i) arguments[i] = *registers.arguments[i];
  if (call == SYS_clone && (arguments[0] & CLONE_VM) == 0 && arguments[1] == 0) {
    registers.result = on_clone(arguments);
    return;
  }
  if (call == SYS_clone || call == SYS_clone3 || call == SYS_vfork || call == SYS_rt_sigreturn) {
    // Another prepare handler does something that cannot be done from here. Let it, untrapped.
    registers.number = call;
    registers.instruction_pointer -= kSyscallInstructionBytes;
    return;
  }
  // Such as waiting for one of malloc's locks.
  registers.result = Syscall(call, arguments[0], arguments[1], arguments[2], arguments[3],
                             arguments[4], *registers.arguments[5]);
  if (call == SYS_rt_sigprocmask) {
    // Returning from here puts this mask in force. With SIGSYS blocked, the next trap would kill.
    uint64_t mask = 0;
    Syscall(SYS_rt_sigprocmask, SIG_BLOCK, nullptr, &mask, sizeof mask);
    mask &= ~kSigsysBit;
    std::memcpy(&interrupted.uc_sigmask, &mask, sizeof mask);
  }
  selector = SYSCALL_DISPATCH_FILTER_BLOCK;
}

}  // namespace

bool CanTrapFork() {
  // A kernel that has the trap checks the selector's address, and this one changes nothing.
  static constinit std::atomic<int64_t> answer = 0;
  if (answer == 0) {
    answer = IsUnderValgrind() ? -EINVAL
                               : Syscall(SYS_prctl, PR_SET_SYSCALL_USER_DISPATCH,
                                         PR_SYS_DISPATCH_ON, 0, 0, UINT64_MAX - kPageSize);
  }
  return answer == -EFAULT;
}

void ArmForkTrap(CloneHandler handler) {
  // ReturnFromSignal() is the one piece of code whose system call is let through.
  if (!CanTrapFork() || Syscall(SYS_prctl, PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON,
                                &ReturnFromSignal, kReturnFromSignalBytes, &selector) != 0) {
    return;
  }
  armed = true;
  on_clone = handler;
  // A handler of the program's would have its system calls trapped too, so its signals wait.
  // glibc's own two must not: the thread that sends them may hold a lock that fork() needs.
  const uint64_t mask = SignalsWorthBlocking() & ~(BitOfSignal(32) | BitOfSignal(33));
  const KernelSignalAction action{OnTrap, SA_SIGINFO | SA_NODEFER | kHasRestorer, ReturnFromSignal,
                                  0};
  Syscall(SYS_rt_sigaction, SIGSYS, &action, &program_action, sizeof mask);
  Syscall(SYS_rt_sigprocmask, SIG_BLOCK, &mask, &program_mask, sizeof mask);
  Syscall(SYS_rt_sigprocmask, SIG_UNBLOCK, &kSigsysBit, nullptr, sizeof mask);
  selector = SYSCALL_DISPATCH_FILTER_BLOCK;
}

void DisarmForkTrap() {
  if (!armed) return;
  armed = false;
  selector = SYSCALL_DISPATCH_FILTER_ALLOW;
  Syscall(SYS_prctl, PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_OFF, 0, 0, nullptr);
  Syscall(SYS_rt_sigaction, SIGSYS, &program_action, nullptr, sizeof program_mask);
  Syscall(SYS_rt_sigprocmask, SIG_SETMASK, &program_mask, nullptr, sizeof program_mask);
}

}  // namespace freeflow::ffl
