// Finishes a system call that a stop has cut short, so that the program cannot tell.
//
// After a stop the kernel restarts most calls by itself. Others fail with EINTR, or return what
// they have done so far (see signal(7)). For those, the thread is sent to a stub that makes the
// calls that are still needed, then restores the registers and returns the result of the whole. A
// signal of the program's ends those calls as it would have ended the first.
#pragma once

#include <poll.h>
#include <sys/uio.h>

#include <array>
#include <cstdint>
#include <ctime>

namespace freeflow::ffl {

struct SystemCall {
  int64_t number;
  std::array<int64_t, 6> arguments;
};

// The argument of io_uring_enter() with IORING_ENTER_EXT_ARG.
struct RingWait {
  uint64_t signal_mask;
  uint64_t mask_size_and_minimum;
  const timespec* timeout;
};

// It lies on the thread's stack, and the stub's stack pointer points at it.
struct Resumption {
  enum class Kind : uint8_t {
    kWait,      // a call that has done nothing
    kEvents,    // io_getevents() and io_pgetevents()
    kRing,      // io_uring_enter()
    kTransfer,  // on a descriptor. Each call follows a ppoll(), which keeps the timeout.
  };
  // The kernel replaces one of the last two with the time that is left.
  enum class Timeout : uint8_t {
    kNone,
    kMilliseconds,
    kTimespec,
    kRingWait,
    kTimespecLeft,
    kTimevalLeft
  };
  static constexpr int64_t kNoDeadline = INT64_MAX;

  // The stub reads these three.
  SystemCall next;  // in the end, the result and the first call's arguments
  uint64_t stack_pointer;
  uint64_t return_address;

  SystemCall first;
  int64_t done = 0;  // bytes, messages, events or submissions
  int64_t deadline = kNoDeadline;
  Kind kind = Kind::kWait;
  Timeout timeout = Timeout::kNone;
  uint8_t timeout_argument = 0;
  bool is_polling = false;
  bool is_socket = false;
  pollfd descriptor{-1};
  // Of a transfer that can be partial: what is left of the present buffer, and those after it.
  uint32_t later_buffers = 0;
  int32_t flags = 0;  // for the socket
  iovec buffer{};
  const iovec* next_buffer = nullptr;
  // Arguments of `next`.
  timespec time_left{};
  RingWait ring_wait{};
};

// Takes the result of `next`, or at the start of `first`. `stopped` says that a stop may have cut
// it short. True if `next` is now another call to make, and false if it holds the result.
extern "C" bool AdvanceResumption(Resumption* resumption, int64_t result, bool stopped);

// The stub makes the call that its registers describe, at ResumptionCall. That returns to
// ResumptionReturn.
extern "C" const char ResumptionCall[];
extern "C" const char ResumptionReturn[];

}  // namespace freeflow::ffl
