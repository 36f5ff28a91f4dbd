// Where the parts of a system call are among the saved registers of a stopped thread.
#pragma once

#include <sys/syscall.h>
#include <sys/ucontext.h>
#include <sys/user.h>

#include <array>
#include <cstdint>

#include "ffl/processor/instructions.h"

namespace freeflow::ffl {

inline constexpr int kSyscallInstructionBytes = 2;
// What a function may use below the stack pointer.
inline constexpr uint64_t kRedZoneBytes = 128;

template <typename Word>
struct SavedRegisters {
  // False if the thread was elsewhere, or the kernel has set up a restart or a handler since.
  bool IsReturningFromCall() const { return instruction_pointer == call_return_address; }

  Word& number;  // of the call that the thread makes when it is restarted
  std::array<Word*, 6> arguments;
  Word& result;
  Word& stack_pointer;
  Word& instruction_pointer;
  Word& call_return_address;
};

// In a signal handler, where `number` and `result` are one register.
inline SavedRegisters<greg_t> RegistersIn(ucontext_t& context) {
  greg_t* all = context.uc_mcontext.gregs;
  return {all[REG_RAX],
          {&all[REG_RDI], &all[REG_RSI], &all[REG_RDX], &all[REG_R10], &all[REG_R8], &all[REG_R9]},
          all[REG_RAX],
          all[REG_RSP],
          all[REG_RIP],
          all[REG_RCX]};
}

// From PTRACE_GETREGS.
inline auto RegistersIn(user_regs_struct& all) {
  return SavedRegisters<decltype(all.rax)>{
      all.orig_rax, {&all.rdi, &all.rsi, &all.rdx, &all.r10, &all.r8, &all.r9},
      all.rax,      all.rsp,
      all.rip,      all.rcx};
}

// Most of libc's wrappers load the call's number just before the instruction that makes the call.
// Negative for any other code.
inline int64_t CallNumberBefore(const uint8_t* return_address) {
  constexpr uint8_t kMoveToEax = 0xb8;
  if (reinterpret_cast<uintptr_t>(return_address) % kPageSize < 7) return -1;
  const uint8_t* code = return_address - 7;
  if (code[3] == 0x31 && code[4] == 0xc0) return SYS_read;  // xor %eax, %eax
  return code[0] == kMoveToEax && (code[3] | code[4]) == 0 ? code[1] | code[2] << 8 : -1;
}

}  // namespace freeflow::ffl
