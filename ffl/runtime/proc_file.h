// Reads files of /proc. Nothing here allocates, so it works while the program's threads are held.
#pragma once

#include <dirent.h>
#include <fcntl.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <span>
#include <string_view>

#include "ffl/runtime/syscall.h"

namespace freeflow::ffl {

// Its start, as far as that fits. Empty if it cannot be read.
inline std::string_view ReadStart(int64_t folder, const char* path, std::span<char> buffer) {
  const int64_t fd = Syscall(SYS_openat, folder, path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return {};
  const int64_t size = Syscall(SYS_read, fd, buffer.data(), buffer.size());
  Syscall(SYS_close, fd);
  return {buffer.data(), static_cast<size_t>(std::max<int64_t>(size, 0))};
}

// Calls `visit` with each line while that returns true. False if the file cannot be read. A line of
// over 8 KiB is cut.
template <typename Visit>
bool ForEachLine(int64_t fd, Visit visit) {
  std::array<char, 8192> buffer;
  size_t kept = 0;
  for (bool in_long_line = false;;) {
    const int64_t size = Syscall(SYS_read, fd, buffer.data() + kept, buffer.size() - kept);
    if (size <= 0) return size == 0;
    std::string_view text(buffer.data(), kept + size);
    for (size_t end = 0; (end = text.find('\n')) != text.npos; text.remove_prefix(end + 1)) {
      if (!in_long_line && !visit(text.substr(0, end))) return true;
      in_long_line = false;
    }
    if (text.size() == buffer.size()) {
      if (!in_long_line && !visit(text)) return true;
      in_long_line = true;
      text = {};
    }
    kept = std::ranges::copy(text, buffer.begin()).out - buffer.begin();
  }
}

template <typename Visit>
bool ForEachLineOf(const char* path, Visit visit) {
  const int64_t fd = Syscall(SYS_open, path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return false;
  const bool read = ForEachLine(fd, visit);
  Syscall(SYS_close, fd);
  return read;
}

// Calls `visit` with each entry whose name is a number, while that returns true. False if the
// folder cannot be read.
template <typename Visit>
bool ForEachNumberIn(int64_t folder, Visit visit) {
  alignas(dirent64) std::array<char, 8192> buffer;
  int64_t size = Syscall(SYS_lseek, folder, 0, SEEK_SET);
  while (size >= 0 && (size = Syscall(SYS_getdents64, folder, buffer.data(), buffer.size())) > 0) {
    for (int64_t at = 0; at < size;) {
      const auto& entry = *reinterpret_cast<const dirent64*>(buffer.data() + at);
      at += entry.d_reclen;
      int number = -1;
      std::from_chars(entry.d_name, buffer.data() + at, number);
      if (number >= 0 && !visit(number)) return true;
    }
  }
  return size == 0;
}

template <typename Visit>
void ForEachDescriptor(Visit visit) {
  const int64_t folder =
      Syscall(SYS_open, "/proc/thread-self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  ForEachNumberIn(folder, visit);
  Syscall(SYS_close, folder);
}

// Such as "/proc/" and 12 and "/stat".
class NumberedPath {
 public:
  NumberedPath(std::string_view before, int64_t number, std::string_view after = {}) {
    char* next = std::ranges::copy(before, text_.begin()).out;
    std::ranges::copy(after, std::to_chars(next, next + 20, number).ptr);
  }
  const char* c_str() const { return text_.data(); }

 private:
  std::array<char, 80> text_{};
};

}  // namespace freeflow::ffl
