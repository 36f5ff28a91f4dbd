// A file of results. One that cannot be written whole is removed.
#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <functional>

#include "ffo/base/os/system_failure.h"

namespace freeflow::sim {

class TextFile {
 public:
  static Result<> Write(const std::filesystem::path& path,
                        const std::function<void(TextFile&)>& fill) {
    TextFile text(std::fopen(path.c_str(), "we"));
    if (text.file_ == nullptr) return os::SystemFailure("cannot write " + path.string());
    fill(text);
    if (std::fclose(text.file_) != 0 && text.error_ == 0) text.error_ = errno;
    if (text.error_ == 0) return {};
    unlink(path.c_str());
    return os::SystemFailure("cannot write " + path.string(), text.error_);
  }

  template <typename... Arguments>
  void Line(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    const std::string line = fmt::format(format, std::forward<Arguments>(arguments)...) + '\n';
    if (error_ == 0 && std::fwrite(line.data(), line.size(), 1, file_) != 1) error_ = errno;
  }

 private:
  explicit TextFile(std::FILE* file) : file_(file) {}

  std::FILE* file_;
  int error_ = 0;
};

}  // namespace freeflow::sim
