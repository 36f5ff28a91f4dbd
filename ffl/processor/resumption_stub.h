// The code in which a thread finishes an interrupted system call. Only
// ffl/memory/hold/resumption.cc includes this, and checks the offsets.
#pragma once

// The unwinding rules let pthread_cancel() and debuggers pass from the stub to the program.
asm(R"(
  .pushsection .text
  .globl ResumptionCall, ResumptionReturn
  .hidden ResumptionCall, ResumptionReturn
  .type ResumptionCall, @function
  .cfi_startproc
  .cfi_escape 0x0f, 3, 0x77, 56, 0x06        # the caller's stack pointer is at 56(%rsp)
  .cfi_escape 0x10, 16, 3, 0x77, 0xc0, 0     # and the return address at 64(%rsp)
  nop
ResumptionCall:
  syscall
ResumptionReturn:
  mov %rsp, %rdi
  mov %rax, %rsi
  xor %edx, %edx
  call AdvanceResumption
  test %al, %al
  mov 0(%rsp), %rax
  mov 8(%rsp), %rdi
  mov 16(%rsp), %rsi
  mov 24(%rsp), %rdx
  mov 32(%rsp), %r10
  mov 40(%rsp), %r8
  mov 48(%rsp), %r9
  jnz ResumptionCall
  mov 64(%rsp), %rcx
  mov 56(%rsp), %rsp
  .cfi_def_cfa %rsp, 0
  .cfi_register %rip, %rcx
  jmp *%rcx
  .cfi_endproc
  .size ResumptionCall, . - ResumptionCall
  .popsection
)");
