// Runs code away from the program's stacks, any page of which may be the one that is moving.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>

#include "ffl/runtime/syscall.h"

namespace freeflow::ffl {

// Not for two threads at once. Its memory is made on first use and kept.
class SideStack {
 public:
  static constexpr size_t kSizeBytes = size_t{1} << 20;

  // The highest address, or null if there is no memory.
  void* Top() {
    if (top_ != nullptr) return top_;
    const int64_t base = Syscall(SYS_mmap, nullptr, kSizeBytes, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
    if (base < 0) return nullptr;
    Syscall(SYS_mprotect, base, kPageSize, PROT_NONE);
    top_ = PointerTo<void>(base + kSizeBytes);
    return top_;
  }

  // False if there is no memory.
  bool Run(void (*function)(void*), void* argument) {
    if (Top() == nullptr) return false;
    CallOnStack(argument, function, top_);
    return true;
  }

 private:
  [[gnu::naked, gnu::noinline]] static void CallOnStack(void* /*argument*/, void (*)(void*),
                                                        void* /*top*/) {
    asm("push %rbp; mov %rsp, %rbp; mov %rdx, %rsp; call *%rsi; mov %rbp, %rsp; pop %rbp; ret");
  }

  void* top_ = nullptr;
};

}  // namespace freeflow::ffl
