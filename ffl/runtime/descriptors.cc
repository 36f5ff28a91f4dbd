#include "ffl/runtime/descriptors.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>

#include "ffl/runtime/locks.h"

namespace freeflow::ffl {

std::array<std::atomic<DescriptorKind>, kMaxDescriptor> descriptor_kinds;

namespace {

// Both tables are untouched zero pages except where they are used.
std::array<PrivateFd*, kMaxDescriptor> private_owners;
std::atomic<int> highest_tracked{-1};
std::atomic<int64_t> owner_pid{0};
Mutex mutex;

// High enough to stay out of the way, and no higher, since the kernel's table grows to fit.
int64_t DuplicateHigh(int fd) {
  constexpr rlim_t kUsualLimit = 1024;
  rlimit limit{};
  Syscall(SYS_getrlimit, RLIMIT_NOFILE, &limit);
  const rlim_t from = limit.rlim_cur >= 2 * kUsualLimit ? kUsualLimit : limit.rlim_cur / 4 * 3;
  return Syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, from);
}

}  // namespace

bool SetKind(int fd, DescriptorKind kind) {
  if (fd >= kMaxDescriptor) return false;
  if (owner_pid == 0) owner_pid = Syscall(SYS_getpid);
  descriptor_kinds[fd].store(kind);
  for (int highest = highest_tracked; highest < fd;)
    highest_tracked.compare_exchange_weak(highest, fd);
  return true;
}

std::optional<int> NextTracked(unsigned fd) {
  for (; static_cast<int64_t>(fd) <= highest_tracked; ++fd) {
    if (KindOf(static_cast<int>(fd)) != DescriptorKind::kOther) return static_cast<int>(fd);
  }
  return std::nullopt;
}

bool OwnsDescriptorTable() { return Syscall(SYS_getpid) == owner_pid; }

void DisownDescriptorsInChild() {
  mutex.Reset();
  owner_pid = Syscall(SYS_getpid);
  for (std::optional<int> fd = NextTracked(0); fd; fd = NextTracked(*fd + 1)) {
    if (KindOf(*fd) == DescriptorKind::kPrivate && !private_owners[*fd]->inherited_) {
      private_owners[*fd]->Close();
    }
  }
}

void PrivateFd::Track(int fd) {
  fd_ = fd;
  if (fd >= kMaxDescriptor) return;
  private_owners[fd] = this;
  SetKind(fd, DescriptorKind::kPrivate);
}

void PrivateFd::Adopt(int fd) {
  Close();
  const std::lock_guard lock(mutex);
  const int64_t high = DuplicateHigh(fd);
  if (high >= 0) Syscall(SYS_close, fd);
  Track(high >= 0 ? static_cast<int>(high) : fd);
}

void PrivateFd::AdoptInPlace(int fd) {
  Close();
  const std::lock_guard lock(mutex);
  Track(fd);
}

void PrivateFd::Replace(int fd) {
  const std::lock_guard lock(mutex);
  Syscall(SYS_dup3, fd, get(), O_CLOEXEC);
  Syscall(SYS_close, fd);
}

int PrivateFd::Release() {
  const std::lock_guard lock(mutex);
  const int fd = fd_.exchange(-1);
  SetKind(fd, DescriptorKind::kOther);
  return fd;
}

void PrivateFd::Close() {
  if (*this) Syscall(SYS_close, Release());
}

int PrivateFd::MoveAside(int fd) {
  const std::lock_guard lock(mutex);
  if (KindOf(fd) != DescriptorKind::kPrivate) return 0;
  int64_t moved = DuplicateHigh(fd);
  if (moved < 0) moved = Syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, 0);
  if (moved < 0) return ErrorOf(moved);
  private_owners[fd]->Track(static_cast<int>(moved));
  // The old number stays open until the program's dup2() replaces it, so nobody else gets it.
  SetKind(fd, DescriptorKind::kOther);
  return 0;
}

}  // namespace freeflow::ffl
