// Locks that need nothing from libc, and that a forked child can simply reset.
#pragma once

#include <linux/futex.h>

#include <atomic>
#include <cstdint>
#include <mutex>

#include "ffl/runtime/syscall.h"

namespace freeflow::ffl {

class Mutex {
 public:
  bool try_lock() {
    uint32_t free = kFree;
    return state_.compare_exchange_strong(free, kHeld);
  }
  void lock() {
    if (try_lock()) return;
    while (state_.exchange(kContended) != kFree) {
      Syscall(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, kContended, nullptr);
    }
  }
  void unlock() {
    if (state_.exchange(kFree) == kContended) Syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, 1);
  }
  // For a forked child, in which the holder does not exist.
  void Reset() { state_.store(kFree); }

 private:
  static constexpr uint32_t kFree = 0;
  static constexpr uint32_t kHeld = 1;
  static constexpr uint32_t kContended = 2;
  std::atomic<uint32_t> state_{kFree};
};

// For the data path, where a lock is held for nanoseconds and releasing it must be one store.
class SpinLock {
 public:
  void lock() {
    if (held_.exchange(true, std::memory_order_acquire)) Wait();
  }
  bool try_lock() { return !held_.exchange(true, std::memory_order_acquire); }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  [[gnu::noinline]] void Wait() {
    constexpr int kSpinsPerYield = 256;
    do {
      for (int spins = 1; held_.load(std::memory_order_relaxed); ++spins) {
        RelaxProcessor();
        if (spins % kSpinsPerYield == 0) Syscall(SYS_sched_yield);  // the holder may need this core
      }
    } while (held_.exchange(true, std::memory_order_acquire));
  }

  std::atomic<bool> held_{false};
};

}  // namespace freeflow::ffl
