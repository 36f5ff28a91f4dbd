// Writes a file without blocking on, or writing through, whatever had its name.
#pragma once

#include <fcntl.h>

#include <filesystem>
#include <string_view>

#include "ffo/base/os/unique_fd.h"

namespace freeflow::os {

// False, with errno set, unless all of `text` was written.
inline bool WriteNewFile(const std::filesystem::path& path, std::string_view text, mode_t mode) {
  unlink(path.c_str());
  const UniqueFd file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  return file.get() >= 0 && write(file.get(), text.data(), text.size()) == std::ssize(text);
}

}  // namespace freeflow::os
