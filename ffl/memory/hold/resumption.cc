// A system call keeps the vector registers, so this file is compiled not to use them.
#include "ffl/memory/hold/resumption.h"

#include <sys/socket.h>

#include <cerrno>
#include <cstddef>

#include "ffl/processor/resumption_stub.h"
#include "ffl/runtime/clock.h"

namespace freeflow::ffl {
namespace {

static_assert(offsetof(Resumption, stack_pointer) == 56 &&
              offsetof(Resumption, return_address) == 64);

using Kind = Resumption::Kind;

bool Finish(Resumption& call, int64_t result) {
  call.next = {call.done > 0 ? call.done : result, call.first.arguments};
  return false;
}

int64_t TimeLeft(const Resumption& call) {
  const int64_t left = call.deadline - NowNanoseconds();
  return left < 0 ? 0 : left;
}

// The first call again, for what is left of its time and its work.
bool Repeat(Resumption& call) {
  call.next = call.first;
  std::array<int64_t, 6>& arguments = call.next.arguments;
  if (call.kind == Kind::kRing && call.done > 0) arguments[1] = 0;
  if (call.kind == Kind::kEvents) {
    constexpr int64_t kEventBytes = 32;
    arguments[1] -= call.done;
    arguments[2] -= call.done;
    arguments[3] += call.done * kEventBytes;
  }
  if (call.deadline == Resumption::kNoDeadline) return true;
  const int64_t left = TimeLeft(call);
  call.time_left = TimespecOf(left);
  call.ring_wait.timeout = &call.time_left;
  int64_t& timeout = arguments[call.timeout_argument];
  if (call.timeout == Resumption::Timeout::kMilliseconds) {
    timeout = (left + kMillisecond - 1) / kMillisecond;
  } else if (call.timeout == Resumption::Timeout::kTimespecLeft) {
    *PointerTo<timespec>(timeout) = call.time_left;
  } else if (call.timeout == Resumption::Timeout::kTimevalLeft) {
    *PointerTo<timeval>(timeout) = {call.time_left.tv_sec, call.time_left.tv_nsec / 1000};
  } else {
    timeout = call.timeout == Resumption::Timeout::kTimespec ? SyscallWord(&call.time_left)
                                                             : SyscallWord(&call.ring_wait);
  }
  return true;
}

// A socket would give each call the whole of its timeout, so these calls must not wait.
bool KeepsSocketsTimeout(const Resumption& call) {
  return call.deadline != Resumption::kNoDeadline && call.is_socket && call.done > 0 &&
         call.next.number != SYS_sendmmsg && call.next.number != SYS_recvmmsg &&
         call.next.number != SYS_sendfile;
}

bool Transfer(Resumption& call) {
  call.is_polling = false;
  call.next = call.first;
  if (call.done == 0) return true;
  const int64_t fd = call.descriptor.fd;
  const int64_t data = SyscallWord(call.buffer.iov_base);
  const auto length = static_cast<int64_t>(call.buffer.iov_len);
  const bool writes = call.descriptor.events == POLLOUT;
  std::array<int64_t, 6>& arguments = call.next.arguments;
  if (call.first.number == SYS_sendfile) {
    arguments[3] = length;
  } else if (call.first.number == SYS_getrandom) {
    arguments = {data, length, arguments[2]};
  } else if (call.first.number == SYS_sendmmsg || call.first.number == SYS_recvmmsg) {
    arguments[1] += call.done * static_cast<int64_t>(sizeof(mmsghdr));
    arguments[2] = length;
  } else if (call.is_socket) {
    const int flags = call.flags | MSG_NOSIGNAL | (KeepsSocketsTimeout(call) ? MSG_DONTWAIT : 0);
    call.next = {writes ? SYS_sendto : SYS_recvfrom, {fd, data, length, flags}};
  } else {
    call.next = {writes ? SYS_write : SYS_read, {fd, data, length}};
  }
  return true;
}

// Unlike the transfer, this is never restarted after a signal's handler. So a signal still ends a
// call that has done a part of its work.
bool Poll(Resumption& call) {
  const bool timed = call.deadline != Resumption::kNoDeadline;
  // sendfile() may be at the end of its file, and would then not wait for room.
  if (call.descriptor.fd < 0 || (call.first.number == SYS_sendfile && !timed))
    return Transfer(call);
  if (timed) call.time_left = TimespecOf(TimeLeft(call));
  call.is_polling = true;
  call.next = {SYS_ppoll,
               {SyscallWord(&call.descriptor), 1, timed ? SyscallWord(&call.time_left) : 0}};
  return true;
}

// False if no buffer is left.
bool Consume(Resumption& call, uint64_t count) {
  for (; count >= call.buffer.iov_len; --call.later_buffers) {
    if (call.later_buffers == 0) return false;
    count -= call.buffer.iov_len;
    call.buffer = *call.next_buffer++;
  }
  call.buffer = {PointerTo<void>(SyscallWord(call.buffer.iov_base) + count),
                 call.buffer.iov_len - count};
  return true;
}

bool AdvanceTransfer(Resumption& call, int64_t result, bool stopped) {
  if (stopped && result == -EINTR) return Poll(call);
  if (call.is_polling) {
    if (result < 0) return Finish(call, result);
    if (result == 0) return Finish(call, call.first.number == SYS_connect ? -EINPROGRESS : -EAGAIN);
    // A socket keeps its error for the next call, if this one has done a part.
    const bool failed = call.is_socket && call.done > 0 && (call.descriptor.revents & POLLERR) != 0;
    return failed ? Finish(call, 0) : Transfer(call);
  }
  if (result == -EAGAIN && KeepsSocketsTimeout(call)) return Poll(call);
  if (result <= 0) return Finish(call, result);
  if (stopped && call.first.number == SYS_recvmmsg &&
      static_cast<uint64_t>(result) < call.buffer.iov_len) {
    // It leaves an interruption behind as the socket's error (do_recvmmsg).
    int error = 0;
    socklen_t size = sizeof error;
    Syscall(SYS_getsockopt, call.descriptor.fd, SOL_SOCKET, SO_ERROR, &error, &size);
  }
  // A call that is short for another reason has met a signal or an error.
  const bool goes_on = stopped || KeepsSocketsTimeout(call) ||
                       (call.done > 0 && static_cast<uint64_t>(result) == call.buffer.iov_len);
  call.done += result;
  return goes_on && Consume(call, result) ? Poll(call) : Finish(call, 0);
}

}  // namespace

bool AdvanceResumption(Resumption* resumption, int64_t result, bool stopped) {
  Resumption& call = *resumption;
  if (call.kind == Kind::kTransfer) return AdvanceTransfer(call, result, stopped);
  if (stopped && result == -EINTR) return Repeat(call);
  if (call.kind == Kind::kWait || result < 0) return Finish(call, result);
  call.done += result;
  const std::array<int64_t, 6>& arguments = call.first.arguments;
  // io_uring_enter() waits only if it has submitted all, and does not say whether its wait was cut.
  const bool unfinished = call.kind == Kind::kEvents
                              ? result > 0 && call.done < arguments[1]
                              : call.done == static_cast<uint32_t>(arguments[1]);
  return stopped && unfinished ? Repeat(call) : Finish(call, 0);
}

}  // namespace freeflow::ffl
