// Operations that C++ cannot express.
#pragma once

#include <cstdint>

#if !defined(__x86_64__)
#error "libffl.so supports x86-64 only"
#endif

namespace freeflow::ffl {

inline constexpr uintptr_t kPageSize = 4096;

// For a loop that spins.
inline void RelaxProcessor() { __builtin_ia32_pause(); }

[[gnu::always_inline]] inline int64_t EnterKernel(int64_t number, int64_t a, int64_t b, int64_t c,
                                                  int64_t d, int64_t e, int64_t f) {
  asm volatile("mov %4, %%r10; mov %5, %%r8; mov %6, %%r9; syscall"
               : "+a"(number)
               : "D"(a), "S"(b), "d"(c), "rme"(d), "rme"(e), "rme"(f)
               : "rcx", "r8", "r9", "r10", "r11", "memory");
  return number;
}

[[gnu::naked, gnu::noinline]] inline void CallOnStack(void* /*argument*/, void (*)(void*),
                                                      void* /*top*/) {
  asm("push %rbp; mov %rsp, %rbp; mov %rdx, %rsp; call *%rsi; mov %rbp, %rsp; pop %rbp; ret");
}

// libc's clone() would set errno, and sanitizers take its child for a forked one.
[[gnu::naked, gnu::noinline]] inline int64_t CloneOnStack(int64_t /*flags*/, void* /*stack*/,
                                                          void (*)(), void* /*cleared_at_exit*/) {
  asm("mov %rcx, %r10; mov $56, %eax; syscall; test %rax, %rax; jz 1f; ret;"
      "1: call *%rdx; xor %edi, %edi; mov $60, %eax; syscall");
}

// Calls rt_sigreturn, within that many bytes.
inline constexpr uint64_t kReturnFromSignalBytes = 16;
[[gnu::naked]] inline void ReturnFromSignal() { asm("mov $15, %eax; syscall"); }

// Returns 0 without Valgrind, which knows a request by these rotations. They add up to none.
inline uint64_t MakeClientRequest(const uint64_t* words) {
  uint64_t answer = 0;
  asm volatile("rol $3, %%rdi; rol $13, %%rdi; rol $61, %%rdi; rol $51, %%rdi; xchg %%rbx, %%rbx"
               : "+d"(answer)
               : "a"(words)
               : "cc", "memory");
  return answer;
}

}  // namespace freeflow::ffl
