// Memory that can be passed to the router.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <cerrno>
#include <cstdint>

#include "core/abi/control.h"
#include "ffl/runtime/diagnostics.h"
#include "ffl/runtime/syscall.h"

namespace freeflow::ffl {

// Returns 0, or minus the error.
inline int ResizeMemoryFile(int fd, uint64_t size_bytes) {
  rlimit limit{};
  Syscall(SYS_getrlimit, RLIMIT_FSIZE, &limit);
  if (limit.rlim_cur >= size_bytes) return static_cast<int>(Syscall(SYS_ftruncate, fd, size_bytes));
  // Going past it would raise SIGXFSZ.
  Warn("shared memory counts as a very large sparse file; run `ulimit -f unlimited`");
  return -EFBIG;
}

// A sparse file that cannot shrink. Returns its descriptor, or minus the error.
inline int CreateMemoryFile(const char* name, uint64_t size_bytes, unsigned flags = MFD_CLOEXEC) {
  const auto fd = static_cast<int>(Syscall(SYS_memfd_create, name, flags | MFD_ALLOW_SEALING));
  if (fd < 0) return fd;
  int64_t result = ResizeMemoryFile(fd, size_bytes);
  if (result == 0) result = Syscall(SYS_fcntl, fd, F_ADD_SEALS, F_SEAL_SHRINK);
  if (result == 0) return fd;
  Syscall(SYS_close, fd);
  return static_cast<int>(result);
}

// A page is charged to whoever allocates it, which must not be the router. False if there is no
// memory.
inline bool FillHoles(int fd, uint64_t offset, uint64_t length) {
  return Uninterrupted(SYS_fallocate, fd, FALLOC_FL_KEEP_SIZE, offset, length) == 0;
}

// Frees the pages of that range; they read as zeros again.
inline void PunchHole(int fd, uint64_t offset, uint64_t length) {
  Syscall(SYS_fallocate, fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, length);
}

// Bytes of a file, of a SysV segment or of a relayed region.
struct FileRange {
  int fd;  // or the id of one of the others
  uint64_t offset;
  uint64_t length;
  abi::ExtentKind kind = abi::ExtentKind::kFile;
};

}  // namespace freeflow::ffl
