#include "ffl/memory/move/remote_writes.h"

#include <sys/file.h>

#include <cerrno>

#include "ffl/runtime/clock.h"
#include "ffl/runtime/proc_file.h"

namespace freeflow::ffl {
namespace {

int64_t OpenFolder(const char* path) {
  return Syscall(SYS_open, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

}  // namespace

RemoteWriteLock RemoteWriteLock::ToWriteTo(int process) {
  // A thread of the process itself is held like any other, and might be a signal's handler.
  if (process == Syscall(SYS_getpid)) return {-1, false};
  const int64_t folder = OpenFolder(NumberedPath("/proc/", process).c_str());
  while (Syscall(SYS_flock, folder, LOCK_SH) == -EINTR) {
  }
  return {folder, false};
}

RemoteWriteLock RemoteWriteLock::ToMove(int64_t deadline) {
  const int64_t folder = OpenFolder("/proc/self");
  while (Syscall(SYS_flock, folder, LOCK_EX | LOCK_NB) == -EWOULDBLOCK) {
    if (NowNanoseconds() >= deadline) return {folder, true};
    Nap(kMillisecond / 100);
  }
  return {folder, false};
}

// A child that was forked meanwhile has the descriptor too, so to close it is not enough.
RemoteWriteLock::~RemoteWriteLock() {
  if (folder_ < 0) return;
  Syscall(SYS_flock, folder_, LOCK_UN);
  Syscall(SYS_close, folder_);
}

}  // namespace freeflow::ffl
