// The other libc calls that take a path, for programs that look at sysfs or at the device files
// before they open one. Calls that libc makes itself, as in glob(), are out of reach.
#undef _FORTIFY_SOURCE  // its inline definitions would clash with those below

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "ffl/interpose/device_status.h"
#include "ffl/interpose/open_mpi.h"
#include "ffl/runtime/next_symbol.h"

namespace freeflow::ffl {
namespace {

template <typename Entry>
using Scan = int(const char*, Entry***, int (*)(const Entry*),
                 int (*)(const Entry**, const Entry**));

constinit NextSymbol<FILE*(const char*, const char*)> next_fopen("fopen");
constinit NextSymbol<FILE*(const char*, const char*)> next_fopen64("fopen64");
constinit NextSymbol<Scan<dirent>> next_scandir("scandir");
constinit NextSymbol<Scan<dirent64>> next_scandir64("scandir64");
constinit NextSymbol<int(const char*, struct stat*)> next_lstat("lstat");
constinit NextSymbol<int(const char*, struct stat64*)> next_lstat64("lstat64");
constinit NextSymbol<int(int, const char*, struct stat*, int)> next_fstatat("fstatat");
constinit NextSymbol<int(int, const char*, struct stat64*, int)> next_fstatat64("fstatat64");
constinit NextSymbol<int(int, const char*, int, unsigned, struct statx*)> next_statx("statx");
constinit NextSymbol<int(int, const char*, struct stat*)> next_lxstat("__lxstat");
constinit NextSymbol<int(int, int, const char*, struct stat*, int)> next_fxstatat("__fxstatat");
constinit NextSymbol<int(const char*)> next_chdir("chdir");
constinit NextSymbol<ssize_t(const char*, const char*, void*, size_t)> next_getxattr("getxattr");
constinit NextSymbol<ssize_t(const char*, const char*, void*, size_t)> next_lgetxattr("lgetxattr");
constinit NextSymbol<ssize_t(const char*, char*, size_t)> next_listxattr("listxattr");
constinit NextSymbol<ssize_t(const char*, char*, size_t)> next_llistxattr("llistxattr");
constinit NextSymbol<int(const char*, int)> next_access("access");
constinit NextSymbol<int(int, const char*, int, int)> next_faccessat("faccessat");
constinit NextSymbol<ssize_t(const char*, char*, size_t)> next_readlink("readlink");
constinit NextSymbol<char*(const char*, char*, size_t)> next_realpath_chk("__realpath_chk");

// Signal handlers and allocators call these, and dlsym() is not safe there.
[[gnu::constructor]] void ResolveEarly() {
  next_access.Resolve();
  next_chdir.Resolve();
  next_readlink.Resolve();
}

template <typename Next, typename... Rest>
auto Pass(Next& next, const char* path, Rest... rest) {
  return WithSysfsPath(path, [&](const char* moved) { return next(moved, rest...); });
}

template <typename Next, typename... Rest>
auto PassAt(Next& next, int folder, const char* path, Rest... rest) {
  return WithSysfsPath(path, [&](const char* moved) { return next(folder, moved, rest...); });
}

template <typename Next, typename Stat>
int StatAt(Next& next, int folder, const char* path, Stat* status, int flags) {
  return StatPath([&](const char* moved, Stat* into) { return next(folder, moved, into, flags); },
                  path, status);
}

bool MayUseDevice(const char* path, int mode) {
  return (mode & X_OK) == 0 && (RailOfPath(path) || IsCmPath(path));
}

}  // namespace
}  // namespace freeflow::ffl

namespace ffl = freeflow::ffl;

extern "C" {

FILE* fopen(const char* path, const char* mode) {
  FILE* mended = ffl::OpenParametersOfOpenMpi(path, __builtin_return_address(0));
  return mended != nullptr ? mended : ffl::Pass(ffl::next_fopen, path, mode);
}
FILE* fopen64(const char* path, const char* mode) {
  return ffl::Pass(ffl::next_fopen64, path, mode);
}

int scandir(const char* path, dirent*** list, int (*keep)(const dirent*),
            int (*compare)(const dirent**, const dirent**)) {
  return ffl::Pass(ffl::next_scandir, path, list, keep, compare);
}
int scandir64(const char* path, dirent64*** list, int (*keep)(const dirent64*),
              int (*compare)(const dirent64**, const dirent64**)) {
  return ffl::Pass(ffl::next_scandir64, path, list, keep, compare);
}

int lstat(const char* path, struct stat* status) noexcept {
  return ffl::StatPath(ffl::next_lstat, path, status);
}
int lstat64(const char* path, struct stat64* status) noexcept {
  return ffl::StatPath(ffl::next_lstat64, path, status);
}
int fstatat(int folder, const char* path, struct stat* status, int flags) noexcept {
  return ffl::StatAt(ffl::next_fstatat, folder, path, status, flags);
}
int fstatat64(int folder, const char* path, struct stat64* status, int flags) noexcept {
  return ffl::StatAt(ffl::next_fstatat64, folder, path, status, flags);
}
int statx(int folder, const char* path, int flags, unsigned mask, struct statx* status) noexcept {
  return ffl::StatPath(
      [&](const char* moved, struct statx* into) {
        return ffl::next_statx(folder, moved, flags, mask, into);
      },
      path, status);
}

// Programs that were built for a glibc before 2.33 call these in place of lstat() and fstatat().
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
int __lxstat(int version, const char* path, struct stat* status) {
  return ffl::PassAt(ffl::next_lxstat, version, path, status);
}
int __fxstatat(int version, int folder, const char* path, struct stat* status, int flags) {
  return ffl::WithSysfsPath(path, [&](const char* moved) {
    return ffl::next_fxstatat(version, folder, moved, status, flags);
  });
}
int __lxstat64(int version, const char* path, struct stat* status)
    __attribute__((alias("__lxstat")));
int __fxstatat64(int version, int folder, const char* path, struct stat* status, int flags)
    __attribute__((alias("__fxstatat")));
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

int chdir(const char* path) noexcept { return ffl::Pass(ffl::next_chdir, path); }

// `ls -l` asks for these.
ssize_t getxattr(const char* path, const char* name, void* value, size_t size) noexcept {
  return ffl::Pass(ffl::next_getxattr, path, name, value, size);
}
ssize_t lgetxattr(const char* path, const char* name, void* value, size_t size) noexcept {
  return ffl::Pass(ffl::next_lgetxattr, path, name, value, size);
}
ssize_t listxattr(const char* path, char* names, size_t size) noexcept {
  return ffl::Pass(ffl::next_listxattr, path, names, size);
}
ssize_t llistxattr(const char* path, char* names, size_t size) noexcept {
  return ffl::Pass(ffl::next_llistxattr, path, names, size);
}

int access(const char* path, int mode) noexcept {
  return ffl::MayUseDevice(path, mode) ? 0 : ffl::Pass(ffl::next_access, path, mode);
}
int faccessat(int folder, const char* path, int mode, int flags) noexcept {
  return ffl::MayUseDevice(path, mode)
             ? 0
             : ffl::PassAt(ffl::next_faccessat, folder, path, mode, flags);
}

ssize_t readlink(const char* path, char* target, size_t size) noexcept {
  return ffl::Pass(ffl::next_readlink, path, target, size);
}

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
char* __realpath_chk(const char* path, char* resolved, size_t size) noexcept {
  return ffl::Pass(ffl::next_realpath_chk, path, resolved, size);
}
// By way of the checked one, since dlsym() may give an old realpath() that refuses a null buffer.
char* realpath(const char* path, char* resolved) noexcept {
  return __realpath_chk(path, resolved, PATH_MAX);
}

}  // extern "C"
