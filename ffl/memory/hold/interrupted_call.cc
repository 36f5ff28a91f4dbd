#include "ffl/memory/hold/interrupted_call.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <linux/io_uring.h>
#include <linux/major.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <cerrno>

#include "ffl/runtime/clock.h"

namespace freeflow::ffl {
namespace {

using Kind = Resumption::Kind;
using Timeout = Resumption::Timeout;

struct WaitingCall {
  int64_t number;
  Timeout timeout;  // relative
  uint8_t argument;
  Kind kind = Kind::kWait;
};

// Under ptrace the kernel keeps the deadlines of the last four by itself.
constexpr std::array kWaitingCalls = std::to_array<WaitingCall>({
    {SYS_select, Timeout::kTimevalLeft, 4},
    {SYS_pselect6, Timeout::kTimespecLeft, 4},
    {SYS_ppoll, Timeout::kTimespecLeft, 2},
    {SYS_epoll_wait, Timeout::kMilliseconds, 3},
    {SYS_epoll_pwait, Timeout::kMilliseconds, 3},
    {SYS_epoll_pwait2, Timeout::kTimespec, 3},
    {SYS_rt_sigtimedwait, Timeout::kTimespec, 2},
    {SYS_semtimedop, Timeout::kTimespec, 3},
    {SYS_io_getevents, Timeout::kTimespec, 4, Kind::kEvents},
    {SYS_io_pgetevents, Timeout::kTimespec, 4, Kind::kEvents},
    {SYS_io_uring_enter, Timeout::kRingWait, 4, Kind::kRing},
    {SYS_poll, Timeout::kMilliseconds, 2},
    {SYS_nanosleep, Timeout::kTimespec, 0},
    {SYS_clock_nanosleep, Timeout::kTimespec, 2},
    {SYS_futex, Timeout::kTimespec, 3},
});

// Where a call's data is. Arguments 1 and 2 say so, but for kCount.
enum class Data : uint8_t { kNone, kBuffer, kVector, kMessage, kMessages, kCount };

struct TransferCall {
  int64_t number;
  int16_t events;
  Data data;
  uint8_t flags_argument = 0;  // 0 if it has no MSG_* flags
};

constexpr std::array kTransferCalls = std::to_array<TransferCall>({
    {SYS_write, POLLOUT, Data::kBuffer},
    {SYS_writev, POLLOUT, Data::kVector},
    {SYS_sendto, POLLOUT, Data::kBuffer, 3},
    {SYS_sendmsg, POLLOUT, Data::kMessage, 2},
    {SYS_sendmmsg, POLLOUT, Data::kMessages, 3},
    {SYS_sendfile, POLLOUT, Data::kCount},
    {SYS_connect, POLLOUT, Data::kNone},
    {SYS_read, POLLIN, Data::kBuffer},
    {SYS_readv, POLLIN, Data::kVector},
    {SYS_recvfrom, POLLIN, Data::kBuffer, 3},
    {SYS_recvmsg, POLLIN, Data::kMessage, 2},
    {SYS_recvmmsg, POLLIN, Data::kMessages, 3},
    {SYS_accept, POLLIN, Data::kNone},
    {SYS_accept4, POLLIN, Data::kNone},
});

template <typename Table>
const typename Table::value_type* Find(const Table& table, int64_t number) {
  const auto found = std::ranges::find(table, number, &Table::value_type::number);
  return found == table.end() ? nullptr : &*found;
}

// Negative for none, which a time of centuries is too.
int64_t NanosecondsIn(const timespec* time) {
  return time == nullptr || time->tv_sec > INT32_MAX ? -1 : time->tv_sec * kSecond + time->tv_nsec;
}

bool HoldsTimeLeft(Timeout timeout) {
  return timeout == Timeout::kTimespecLeft || timeout == Timeout::kTimevalLeft;
}

// The caller must write it anew: this overwrites it, to learn whether it can be written.
int64_t TakeTimeLeft(timespec* place, Timeout timeout) {
  if (NanosecondsIn(place) < 0) return -1;
  const timespec left{place->tv_sec,
                      place->tv_nsec * (timeout == Timeout::kTimevalLeft ? 1000 : 1)};
  return Syscall(SYS_clock_gettime, CLOCK_MONOTONIC, place) == 0 ? NanosecondsIn(&left) : -1;
}

// Negative for none, or for one that is a point in time.
int64_t TimeoutOf(Resumption& call, const WaitingCall& waiting) {
  constexpr int64_t kAbsoluteOrRegisteredWait = 3 << 5;  // IORING_ENTER_ABS_TIMER, _EXT_ARG_REG
  const std::array<int64_t, 6>& arguments = call.first.arguments;
  const int64_t argument = arguments[waiting.argument];
  if (waiting.timeout == Timeout::kMilliseconds)
    return static_cast<int32_t>(argument) * kMillisecond;
  if (HoldsTimeLeft(waiting.timeout))
    return TakeTimeLeft(PointerTo<timespec>(argument), waiting.timeout);
  if (waiting.timeout == Timeout::kRingWait) {
    if ((arguments[3] & (IORING_ENTER_EXT_ARG | kAbsoluteOrRegisteredWait)) != IORING_ENTER_EXT_ARG)
      return -1;
    call.ring_wait = *PointerTo<const RingWait>(argument);
    return NanosecondsIn(call.ring_wait.timeout);
  }
  if ((waiting.number == SYS_clock_nanosleep && (arguments[1] & TIMER_ABSTIME) != 0) ||
      (waiting.number == SYS_futex &&
       (static_cast<int>(arguments[1]) & FUTEX_CMD_MASK) != FUTEX_WAIT)) {
    return -1;
  }
  // A sleep has written what is left of it, and perhaps over the time that it was given.
  const bool sleeps = waiting.number == SYS_nanosleep || waiting.number == SYS_clock_nanosleep;
  if (sleeps && arguments[waiting.argument + 1] == argument) return -1;
  return NanosecondsIn(PointerTo<const timespec>(argument));
}

// Whether a result other than EINTR can be that of a wait that was cut.
bool MayBePartial(const CallRegisters& stopped, Kind kind, bool was_asleep) {
  const std::array<int64_t, 6>& arguments = stopped.call.arguments;
  if (kind == Kind::kEvents) return stopped.result > 0 && stopped.result < arguments[1];
  if (kind != Kind::kRing || stopped.result != static_cast<uint32_t>(arguments[1]) ||
      (arguments[3] & IORING_ENTER_GETEVENTS) == 0) {
    return false;
  }
  // A timeout request ends a wait for several completions early, and that wait must not start
  // again.
  return static_cast<uint32_t>(arguments[2]) == 1 || was_asleep;
}

template <typename Value>
Value SocketOption(int fd, int option) {
  Value value{};
  socklen_t size = sizeof value;
  Syscall(SYS_getsockopt, fd, SOL_SOCKET, option, &value, &size);
  return value;
}

// Whether the call goes on until all its data has moved, unless something interrupts it.
bool WaitsForAll(const Resumption& call, const TransferCall& transfer, const struct stat& status) {
  const int fd = call.descriptor.fd;
  const bool writes = transfer.events == POLLOUT;
  // /dev/zero and /dev/urandom.
  if (S_ISCHR(status.st_mode) && major(status.st_rdev) == MEM_MAJOR) return !writes;
  if ((Syscall(SYS_fcntl, fd, F_GETFL) & O_NONBLOCK) != 0 || (call.flags & MSG_DONTWAIT) != 0)
    return false;
  if (!call.is_socket) return writes && (S_ISFIFO(status.st_mode) || S_ISCHR(status.st_mode));
  if (transfer.data == Data::kMessages) return (call.flags & MSG_WAITFORONE) == 0;
  if (SocketOption<int>(fd, SO_TYPE) != SOCK_STREAM) return false;
  // The kernel has overwritten the size of a receiver's room for control data.
  return writes || ((call.flags & MSG_WAITALL) != 0 &&
                    (transfer.data != Data::kMessage ||
                     PointerTo<const msghdr>(call.first.arguments[1])->msg_control == nullptr));
}

void NoteBuffers(Resumption& call, Data data) {
  const std::array<int64_t, 6>& arguments = call.first.arguments;
  if (data == Data::kBuffer) {
    call.buffer = {PointerTo<void>(arguments[1]), static_cast<size_t>(arguments[2])};
  } else if (data == Data::kMessages) {
    call.buffer.iov_len = static_cast<uint32_t>(arguments[2]);
  } else if (data == Data::kCount) {
    call.buffer.iov_len = arguments[3];
  } else if (data == Data::kVector) {
    call.next_buffer = PointerTo<const iovec>(arguments[1]);
    call.later_buffers = static_cast<uint32_t>(arguments[2]);
  } else if (data == Data::kMessage) {
    const msghdr& message = *PointerTo<const msghdr>(arguments[1]);
    call.next_buffer = message.msg_iov;
    call.later_buffers = static_cast<uint32_t>(message.msg_iovlen);
  }
}

// Returns the socket's timeout, or a negative number. `result` becomes -EINTR if the call must
// start from its beginning.
int64_t PrepareTransfer(Resumption& call, const TransferCall& transfer, int64_t& result) {
  const std::array<int64_t, 6>& arguments = call.first.arguments;
  const auto fd = static_cast<int>(arguments[0]);
  struct stat status{};
  Syscall(SYS_fstat, fd, &status);
  call.kind = Kind::kTransfer;
  call.descriptor = {fd, transfer.events};
  call.is_socket = S_ISSOCK(status.st_mode);
  if (transfer.flags_argument != 0)
    call.flags = static_cast<int32_t>(arguments[transfer.flags_argument]) & ~MSG_FASTOPEN;
  if (WaitsForAll(call, transfer, status)) {
    if ((call.flags & MSG_PEEK) == 0) {
      NoteBuffers(call, transfer.data);
    } else if (transfer.data == Data::kBuffer && result < arguments[2]) {
      result = -EINTR;
    }
  }
  const auto time =
      SocketOption<timeval>(fd, transfer.events == POLLIN ? SO_RCVTIMEO : SO_SNDTIMEO);
  const timespec timeout{time.tv_sec, time.tv_usec * 1000};
  return timeout.tv_sec == 0 && timeout.tv_nsec == 0 ? -1 : NanosecondsIn(&timeout);
}

std::optional<CallRegisters> NextCall(Resumption& call) {
  return CallRegisters{call.next, 0, reinterpret_cast<uint64_t>(&call),
                       reinterpret_cast<uint64_t>(ResumptionReturn)};
}

// The thread is in the stub already. What the stub would conclude by itself is left to it.
std::optional<CallRegisters> PlanAgain(const CallRegisters& stopped, bool was_asleep) {
  Resumption& call = *PointerTo<Resumption>(stopped.stack_pointer);
  if (stopped.result != -EINTR && call.kind == Kind::kRing &&
      !MayBePartial(stopped, call.kind, was_asleep)) {
    return std::nullopt;
  }
  Resumption trial = call;
  if (!AdvanceResumption(&trial, stopped.result, /*stopped=*/true)) return std::nullopt;
  AdvanceResumption(&call, stopped.result, /*stopped=*/true);
  return NextCall(call);
}

}  // namespace

bool MayHaveTimeout(int64_t number) {
  return Find(kWaitingCalls, number) != nullptr || Find(kTransferCalls, number) != nullptr;
}

bool MayTimeOutFromStart(int64_t number) {
  const WaitingCall* waiting = Find(kWaitingCalls, number);
  return MayHaveTimeout(number) && (waiting == nullptr || !HoldsTimeLeft(waiting->timeout));
}

std::optional<CallRegisters> PlanResumption(const CallRegisters& stopped, Resumption* room,
                                            bool was_asleep, int64_t began) {
  if (stopped.return_address == reinterpret_cast<uint64_t>(ResumptionReturn))
    return PlanAgain(stopped, was_asleep);
  const int64_t number = stopped.call.number;
  int64_t result = stopped.result;
  // close() has closed its descriptor all the same, and rt_sigreturn() brings another call's
  // result.
  if ((result < 0 && result != -EINTR) || number == SYS_close || number == SYS_rt_sigreturn)
    return std::nullopt;

  Resumption call{.stack_pointer = stopped.stack_pointer,
                  .return_address = stopped.return_address,
                  .first = stopped.call};
  int64_t timeout = -1;
  if (const WaitingCall* waiting = Find(kWaitingCalls, number)) {
    if (result != -EINTR && !MayBePartial(stopped, waiting->kind, was_asleep)) return std::nullopt;
    call.kind = waiting->kind;
    call.timeout = waiting->timeout;
    call.timeout_argument = waiting->argument;
    timeout = TimeoutOf(call, *waiting);
  } else if (const TransferCall* transfer = result == 0 ? nullptr : Find(kTransferCalls, number)) {
    timeout = PrepareTransfer(call, *transfer, result);
  } else if (number == SYS_getrandom) {
    call.kind = Kind::kTransfer;
    call.buffer = {PointerTo<void>(stopped.call.arguments[0]),
                   static_cast<size_t>(stopped.call.arguments[1])};
  }
  // With no timeout and nothing done, the same call can simply be made again.
  if (result == -EINTR && timeout < 0) return stopped;
  Resumption trial = call;
  if (!AdvanceResumption(&trial, result, /*stopped=*/true)) return std::nullopt;
  if (timeout >= 0)
    call.deadline = (HoldsTimeLeft(call.timeout) ? NowNanoseconds() : began) + timeout;
  *room = call;
  AdvanceResumption(room, result, /*stopped=*/true);
  return NextCall(*room);
}

}  // namespace freeflow::ffl
