// Opens a container's SysV segments for its library (core/abi/segments.h), so that the router can
// map them with no privilege of its own. A program gets no more than shmat() would give it.
#pragma once

#include <sys/types.h>

#include <filesystem>

#include "ffo/base/os/unique_fd.h"

namespace freeflow::cli {

// Answers one connection. It needs CAP_CHECKPOINT_RESTORE and CAP_IPC_OWNER, and CAP_SYS_ADMIN for
// a program in another IPC namespace.
void AnswerSegmentRequest(int listener);

// For the supervisor: its socket in the container's folder, wherever that is now.
class SegmentSocket {
 public:
  // Does nothing unless this process is root.
  void KeepIn(const std::filesystem::path& folder);
  // Negative if there is none.
  int descriptor() const { return listener_.get(); }

 private:
  os::UniqueFd listener_;
};

// For the hook: enters that process's IPC namespace, gives up all other privilege, and answers
// until the process has ended.
void ServeSegmentsOf(pid_t process, int listener);

}  // namespace freeflow::cli
