// The libc calls by which libibverbs and librdmacm find, open and command a device. Any other use
// of them goes straight on to libc. ioctl() needs no help: on the file that stands for the device
// it fails with ENOTTY, which makes libibverbs use write().
#undef _FORTIFY_SOURCE  // its inline open() would clash with the one below

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstring>
#include <functional>

#include "core/abi/control.h"
#include "ffl/cm/channel_file.h"
#include "ffl/interpose/device_status.h"
#include "ffl/interpose/fork_handlers.h"
#include "ffl/interpose/sysfs_path.h"
#include "ffl/memory/move/page_settings.h"
#include "ffl/runtime/descriptors.h"
#include "ffl/runtime/next_symbol.h"
#include "ffl/uverbs/device_file.h"
#include "ffl/uverbs/provider_stub.h"

namespace freeflow::ffl {
namespace {

constinit NextSymbol<int(const char*, int, ...)> next_open("open");
constinit NextSymbol<int(const char*, int, ...)> next_open64("open64");
constinit NextSymbol<int(const char*, int)> next_open_2("__open_2");
constinit NextSymbol<int(const char*, int)> next_open64_2("__open64_2");
constinit NextSymbol<int(int, const char*, int, ...)> next_openat("openat");
constinit NextSymbol<int(int, const char*, int, ...)> next_openat64("openat64");
constinit NextSymbol<int(const char*, struct stat*)> next_stat("stat");
constinit NextSymbol<int(const char*, struct stat64*)> next_stat64("stat64");
constinit NextSymbol<int(int, struct stat*)> next_fstat("fstat");
constinit NextSymbol<int(int, struct stat64*)> next_fstat64("fstat64");
constinit NextSymbol<int(int, const char*, struct stat*)> next_xstat("__xstat");
constinit NextSymbol<int(int, int, struct stat*)> next_fxstat("__fxstat");
constinit NextSymbol<ssize_t(int, const void*, size_t)> next_write("write");

// Signal handlers call these, and dlsym() is not safe there.
[[gnu::constructor]] void ResolveEarly() {
  next_open.Resolve();
  next_open64.Resolve();
  next_openat.Resolve();
  next_openat64.Resolve();
  next_write.Resolve();
}

int Fail(int error) {
  errno = error;
  return -1;
}

template <typename Next, typename... Mode>
int Open(Next&& next, const char* path, int flags, Mode... mode) {
  if (path != nullptr && std::strcmp(path, "/dev/userfaultfd") == 0) NoteUserfaultfd();
  const std::optional<RailId> rail = RailOfPath(path);
  if (!rail && !IsCmPath(path))
    return WithSysfsPath(path, [&](const char* moved) { return next(moved, flags, mode...); });
  InstallForkHandlers();
  const int fd = rail ? OpenDevice(*rail, flags) : OpenCmChannel(flags);
  return fd >= 0 ? fd : Fail(-fd);
}

mode_t ModeOf(int flags, va_list rest) {
  return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
}

template <typename Next, typename Stat>
int StatDescriptor(Next&& next, int fd, Stat* status) {
  if (const int result = next(fd, status)) return result;
  const bool is_cm = KindOf(fd) == DescriptorKind::kCmChannel && S_ISSOCK(status->st_mode);
  const std::optional<RailId> rail =
      status->st_nlink == 0 ? RailOfStubFile(status->st_size) : std::nullopt;
  return is_cm || rail ? DescribeDevice(status, rail) : 0;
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

int openat(int folder, const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = ffl::ModeOf(flags, rest);
  va_end(rest);
  return ffl::Open(std::bind_front(std::ref(ffl::next_openat), folder), path, flags, mode);
}

int openat64(int folder, const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = ffl::ModeOf(flags, rest);
  va_end(rest);
  return ffl::Open(std::bind_front(std::ref(ffl::next_openat64), folder), path, flags, mode);
}

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
int __open_2(const char* path, int flags) { return ffl::Open(ffl::next_open_2, path, flags); }
int __open64_2(const char* path, int flags) { return ffl::Open(ffl::next_open64_2, path, flags); }

// Programs that were built for a glibc before 2.33 call these in place of stat() and fstat().
int __xstat(int version, const char* path, struct stat* status) {
  return ffl::StatPath(std::bind_front(std::ref(ffl::next_xstat), version), path, status);
}
int __fxstat(int version, int fd, struct stat* status) {
  return ffl::StatDescriptor(std::bind_front(std::ref(ffl::next_fxstat), version), fd, status);
}
int __xstat64(int version, const char* path, struct stat* status) __attribute__((alias("__xstat")));
int __fxstat64(int version, int fd, struct stat* status) __attribute__((alias("__fxstat")));
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

int stat(const char* path, struct stat* status) noexcept {
  return ffl::StatPath(ffl::next_stat, path, status);
}

int stat64(const char* path, struct stat64* status) noexcept {
  return ffl::StatPath(ffl::next_stat64, path, status);
}

int fstat(int fd, struct stat* status) noexcept {
  return ffl::StatDescriptor(ffl::next_fstat, fd, status);
}

int fstat64(int fd, struct stat64* status) noexcept {
  return ffl::StatDescriptor(ffl::next_fstat64, fd, status);
}

ssize_t write(int fd, const void* bytes, size_t size) {
  using enum ffl::DescriptorKind;
  const ffl::DescriptorKind kind = ffl::KindOf(fd);
  // A vfork() child may have put something else at that number.
  if ((kind != kDevice && kind != kCmChannel) || !ffl::OwnsDescriptorTable())
    return ffl::next_write(fd, bytes, size);
  const std::span command(static_cast<const std::byte*>(bytes), size);
  const int error =
      kind == kDevice ? ffl::WriteToDevice(fd, command) : ffl::WriteToCmChannel(fd, command);
  return error == 0 ? static_cast<ssize_t>(size) : ffl::Fail(error);
}

}  // extern "C"
