// The libc calls by which libibverbs finds, opens and commands a device. Any other use of them goes
// straight on to libc. ioctl() needs no help: on the file that stands for the device it fails with
// ENOTTY, which makes libibverbs use write().
#undef _FORTIFY_SOURCE  // its inline open() would clash with the one below

#include <fcntl.h>
#include <linux/netlink.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>

#include "core/abi/control.h"
#include "ffl/device_file.h"
#include "ffl/provider_stub.h"
#include "ffl/runtime/descriptors.h"
#include "ffl/runtime/next_symbol.h"

namespace freeflow::ffl {
namespace {

constinit NextSymbol<int(const char*, int, ...)> next_open("open");
constinit NextSymbol<int(const char*, int, ...)> next_open64("open64");
constinit NextSymbol<int(const char*, int)> next_open_2("__open_2");
constinit NextSymbol<int(const char*, int)> next_open64_2("__open64_2");
constinit NextSymbol<int(const char*, struct stat*)> next_stat("stat");
constinit NextSymbol<int(const char*, struct stat64*)> next_stat64("stat64");
constinit NextSymbol<int(int, struct stat*)> next_fstat("fstat");
constinit NextSymbol<int(int, struct stat64*)> next_fstat64("fstat64");
constinit NextSymbol<ssize_t(int, const void*, size_t)> next_write("write");
constinit NextSymbol<int(int, int, int)> next_socket("socket");

// Signal handlers call these, and dlsym() is not safe there.
[[gnu::constructor]] void ResolveEarly() {
  next_open.Resolve();
  next_open64.Resolve();
  next_write.Resolve();
}

int Fail(int error) {
  errno = error;
  return -1;
}

bool IsDevice(int fd) { return KindOf(fd) == DescriptorKind::kDevice; }

template <typename Next, typename... Mode>
int Open(Next& next, const char* path, int flags, Mode... mode) {
  if (!IsDevicePath(path)) return next(path, flags, mode...);
  const int fd = OpenDevice(flags);
  return fd >= 0 ? fd : Fail(-fd);
}

mode_t ModeOf(int flags, va_list rest) {
  return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
}

template <typename Stat>
int DescribeDevice(Stat* status) {
  *status = {};
  status->st_mode = S_IFCHR | 0666;
  status->st_nlink = 1;
  status->st_rdev = makedev(abi::kDeviceMajor, abi::kDeviceMinor);
  return 0;
}

template <typename Next, typename Stat>
int StatDescriptor(Next& next, int fd, Stat* status) {
  const int result = next(fd, status);
  const bool is_device = result == 0 && status->st_size == kStubFileBytes && status->st_nlink == 0;
  return is_device ? DescribeDevice(status) : result;
}

}  // namespace
}  // namespace freeflow::ffl

namespace ffl = freeflow::ffl;

extern "C" {

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = ffl::ModeOf(flags, rest);
  va_end(rest);
  return ffl::Open(ffl::next_open, path, flags, mode);
}

int open64(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = ffl::ModeOf(flags, rest);
  va_end(rest);
  return ffl::Open(ffl::next_open64, path, flags, mode);
}

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
int __open_2(const char* path, int flags) { return ffl::Open(ffl::next_open_2, path, flags); }
int __open64_2(const char* path, int flags) { return ffl::Open(ffl::next_open64_2, path, flags); }
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

int stat(const char* path, struct stat* status) noexcept {
  return ffl::IsDevicePath(path) ? ffl::DescribeDevice(status) : ffl::next_stat(path, status);
}

int stat64(const char* path, struct stat64* status) noexcept {
  return ffl::IsDevicePath(path) ? ffl::DescribeDevice(status) : ffl::next_stat64(path, status);
}

int fstat(int fd, struct stat* status) noexcept {
  return ffl::StatDescriptor(ffl::next_fstat, fd, status);
}

int fstat64(int fd, struct stat64* status) noexcept {
  return ffl::StatDescriptor(ffl::next_fstat64, fd, status);
}

ssize_t write(int fd, const void* bytes, size_t size) {
  // A vfork() child may have put something else at that number.
  if (!ffl::IsDevice(fd) || !ffl::OwnsDescriptorTable()) return ffl::next_write(fd, bytes, size);
  const int error = ffl::WriteToDevice(fd, {static_cast<const std::byte*>(bytes), size});
  return error == 0 ? static_cast<ssize_t>(size) : ffl::Fail(error);
}

// Over netlink, libibverbs would find the host's real devices instead of reading SYSFS_PATH.
int socket(int domain, int type, int protocol) noexcept {
  if (domain == AF_NETLINK && protocol == NETLINK_RDMA && ffl::InContainer()) {
    return ffl::Fail(EPROTONOSUPPORT);
  }
  return ffl::next_socket(domain, type, protocol);
}

}  // extern "C"
