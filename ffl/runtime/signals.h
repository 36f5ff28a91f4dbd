// Keeps the program's signal handlers off a thread for a while.
#pragma once

#include <csignal>
#include <cstdint>

#include "ffl/runtime/syscall.h"

namespace freeflow::ffl {

// The argument of the rt_sigaction system call, which is not libc's `struct sigaction`.
struct KernelSignalAction {
  void (*handler)(int, siginfo_t*, void*);
  uint64_t flags;
  void (*restorer)();
  uint64_t mask;
};

constexpr uint64_t BitOfSignal(int signal) { return uint64_t{1} << (signal - 1); }

// All signals, glibc's own too, but for those that the process ignores. The kernel drops such a
// signal only if the thread that it is sent to does not block it (sig_ignored). Otherwise it cuts
// short a call of some other thread.
inline uint64_t SignalsWorthBlocking() {
  constexpr uint64_t kIgnoredByDefault =
      BitOfSignal(SIGCHLD) | BitOfSignal(SIGCONT) | BitOfSignal(SIGURG) | BitOfSignal(SIGWINCH);
  uint64_t mask = UINT64_MAX;
  for (int signal = 1; signal <= SIGSYS; ++signal) {
    KernelSignalAction action{};
    Syscall(SYS_rt_sigaction, signal, nullptr, &action, sizeof action.mask);
    const auto handler = reinterpret_cast<uintptr_t>(action.handler);
    if (handler == reinterpret_cast<uintptr_t>(SIG_IGN) ||
        (handler == 0 && (kIgnoredByDefault & BitOfSignal(signal)) != 0)) {
      mask &= ~BitOfSignal(signal);
    }
  }
  return mask;
}

// Blocks those on this thread for as long as it lives.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    const uint64_t mask = SignalsWorthBlocking();
    Syscall(SYS_rt_sigprocmask, SIG_BLOCK, &mask, &before_, sizeof mask);
  }
  ~SignalsBlocked() { Syscall(SYS_rt_sigprocmask, SIG_SETMASK, &before_, nullptr, sizeof before_); }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;

 private:
  uint64_t before_ = 0;
};

}  // namespace freeflow::ffl
