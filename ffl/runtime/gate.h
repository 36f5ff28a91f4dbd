// Lets any number of threads through, until one closes it and waits for the others to leave.
#pragma once

#include <linux/futex.h>

#include <atomic>
#include <climits>

#include "ffl/runtime/syscall.h"

namespace freeflow::ffl {

// A thread does not enter twice.
class Gate {
 public:
  void lock() {
    for (++inside_; closed_ != 0; ++inside_) {
      --inside_;
      Syscall(SYS_futex, &closed_, FUTEX_WAIT_PRIVATE, 1, nullptr);
    }
  }
  bool try_lock() {
    ++inside_;
    if (closed_ == 0) return true;
    --inside_;
    return false;
  }
  void unlock() { --inside_; }

  void Close() { closed_ = 1; }
  bool IsClosed() const { return closed_ != 0; }
  bool IsEmpty() const { return inside_ == 0; }
  void Open() {
    closed_ = 0;
    Syscall(SYS_futex, &closed_, FUTEX_WAKE_PRIVATE, INT_MAX);
  }

 private:
  std::atomic<uint32_t> inside_{0};
  std::atomic<uint32_t> closed_{0};
};

}  // namespace freeflow::ffl
