// Small things about processes and their descriptors.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <string_view>

namespace freeflow::cli {

// As a shell gives it.
inline int StatusOf(int wait_status) {
  return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 128 + WTERMSIG(wait_status);
}

inline int AwaitStatus(pid_t child) {
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  return StatusOf(status);
}

inline bool WriteAll(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t size = TEMP_FAILURE_RETRY(write(fd, bytes.data(), bytes.size()));
    if (size <= 0) return false;
    bytes.remove_prefix(size);
  }
  return true;
}

}  // namespace freeflow::cli
