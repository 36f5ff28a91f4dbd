// The libc calls that close or replace descriptors. The library learns that a device or a channel
// has gone, and keeps its private descriptors out of the program's way.
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <climits>

#include "ffl/runtime/descriptors.h"
#include "ffl/runtime/next_symbol.h"
#include "ffl/runtime/syscall.h"
#include "ffl/uverbs/device_file.h"

namespace freeflow::ffl {
namespace {

constinit NextSymbol<int(int)> next_close("close");
constinit NextSymbol<int(int, int)> next_dup2("dup2");
constinit NextSymbol<int(int, int, int)> next_dup3("dup3");
constinit NextSymbol<int(unsigned, unsigned, int)> next_close_range("close_range");
constinit NextSymbol<void(int)> next_closefrom("closefrom");

// Signal handlers and forked children call these, and dlsym() is not safe there.
[[gnu::constructor]] void ResolveEarly() {
  next_close.Resolve();
  next_dup2.Resolve();
  next_dup3.Resolve();
}

bool IsTracked(int fd) { return KindOf(fd) != DescriptorKind::kOther && OwnsDescriptorTable(); }

// False, with errno set, if the program cannot have that number.
bool MakeWay(int from, int to) {
  if (from == to || !IsTracked(to) || Syscall(SYS_fcntl, from, F_GETFD) < 0) return true;
  if (KindOf(to) != DescriptorKind::kPrivate) {
    ReleaseDescriptor(to);
    return true;
  }
  const int error = PrivateFd::MoveAside(to);
  if (error != 0) errno = error;
  return error == 0;
}

// Closes the range up to its last private descriptor, sparing those. Returns where the rest starts.
unsigned CloseAroundPrivate(unsigned first, unsigned last) {
  if (!NextTracked(first) || !OwnsDescriptorTable()) return first;
  const auto in_range = [last](std::optional<int> fd) {
    return fd && static_cast<unsigned>(*fd) <= last;
  };
  for (auto fd = NextTracked(first); in_range(fd); fd = NextTracked(*fd + 1)) {
    if (KindOf(*fd) != DescriptorKind::kPrivate) ReleaseDescriptor(*fd);
  }
  for (auto fd = NextTracked(first); in_range(fd); fd = NextTracked(first)) {
    for (; first < static_cast<unsigned>(*fd); ++first) Syscall(SYS_close, first);
    ++first;
  }
  return first;
}

}  // namespace
}  // namespace freeflow::ffl

namespace ffl = freeflow::ffl;

extern "C" {
// NOLINTBEGIN(bugprone-exception-escape): the library is built without exceptions

int close(int fd) {
  if (ffl::IsTracked(fd)) {
    if (ffl::KindOf(fd) == ffl::DescriptorKind::kPrivate) {
      errno = EBADF;  // as far as the program knows, it is not open
      return -1;
    }
    ffl::ReleaseDescriptor(fd);
  }
  return ffl::next_close(fd);
}

int dup2(int from, int to) noexcept {
  return ffl::MakeWay(from, to) ? ffl::next_dup2(from, to) : -1;
}

int dup3(int from, int to, int flags) noexcept {
  return ffl::MakeWay(from, to) ? ffl::next_dup3(from, to, flags) : -1;
}

int close_range(unsigned first, unsigned last, int flags) noexcept {
  if (flags == 0 && first <= last) {
    first = ffl::CloseAroundPrivate(first, last);
    if (first > last) return 0;
  }
  return ffl::next_close_range(first, last, flags);
}

void closefrom(int first) noexcept {
  first = static_cast<int>(ffl::CloseAroundPrivate(first < 0 ? 0 : first, UINT_MAX));
  if (ffl::next_closefrom.Resolve() != nullptr) {
    ffl::next_closefrom(first);
  } else {
    ffl::Syscall(SYS_close_range, first, UINT_MAX, 0);
  }
}

// NOLINTEND(bugprone-exception-escape)
}  // extern "C"
