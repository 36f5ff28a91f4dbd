// Two things that can be done with any descriptor.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <optional>
#include <string>

#include "ffl/memory/proc/address_space.h"
#include "ffl/runtime/syscall.h"

namespace freeflow::ffl {

// None unless it is a regular file.
inline std::optional<FileIdentity> IdentityOf(int fd) {
  struct stat status{};
  if (Syscall(SYS_fstat, fd, &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return FileIdentity{status.st_dev, status.st_ino};
}

// Returns the new descriptor, or minus the error.
inline int Reopen(int fd, int flags) {
  const std::string path = "/proc/thread-self/fd/" + std::to_string(fd);
  return static_cast<int>(Syscall(SYS_open, path.c_str(), flags | O_CLOEXEC));
}

}  // namespace freeflow::ffl
