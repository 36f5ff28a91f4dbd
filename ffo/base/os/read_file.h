// Reads a file that a user has named, which may be a pipe or endless.
#pragma once

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <string>

#include "ffo/base/os/system_failure.h"
#include "ffo/base/os/unique_fd.h"

namespace freeflow::os {

// Up to a little past the limit. `-` is the standard input.
inline Result<std::string> ReadFile(const std::string& name, size_t limit_bytes) {
  const UniqueFd file(name == "-" ? dup(STDIN_FILENO) : open(name.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  std::array<char, 16384> buffer;
  ssize_t size = file.get() >= 0 ? 1 : -1;
  while (size > 0 && text.size() <= limit_bytes) {
    size = read(file.get(), buffer.data(), buffer.size());
    text.append(buffer.data(), std::max<ssize_t>(size, 0));
  }
  if (size < 0) return SystemFailure("cannot read " + name);
  return text;
}

}  // namespace freeflow::os
