// The other threads of this process. Nothing here allocates or uses thread-local storage, so it
// works while they are stopped, and from the tracer.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "ffl/memory/proc/proc_text.h"

namespace freeflow::ffl {

inline constexpr size_t kMaxThreads = 16384;

// A thread of the library's that touches no memory of the program's need not be stopped.
void AddOwnThread();
void RemoveOwnThread();
void ForgetOwnThreadsInChild();

class ThreadList {
 public:
  // On the thread that is to be left out.
  ThreadList();
  ~ThreadList();
  ThreadList(const ThreadList&) = delete;
  ThreadList& operator=(const ThreadList&) = delete;

  // The threads that no earlier call has returned. Stop them and ask again until there are none,
  // since any of them may have started another.
  std::span<const int32_t> FindNew();
  std::span<const int32_t> found() const;
  // Starts again, as if none had been returned.
  void Forget() { count_ = 0; }
  // False if the list may be incomplete.
  bool ok() const { return ok_; }

  // The start of a file in the thread's folder, such as "/stat".
  std::string_view Read(int32_t tid, std::string_view file, std::span<char> buffer) const;
  ThreadStat StatOf(int32_t tid) const;
  std::optional<BlockedCall> CallOf(int32_t tid) const;

 private:
  int64_t folder_;
  int32_t self_;
  size_t count_ = 0;
  bool ok_;
};

}  // namespace freeflow::ffl
