// Holds the program's other threads still while pages move.
//
// A page that moves may hold data that another thread is writing, that the kernel is writing for
// it, or a futex that it waits on, whose key the move changes. Stopping the thread covers all
// three: its system call ends or is restarted afterwards. Write-protection covers only the first.
#pragma once

#include <cstdint>

#include "ffl/memory/threads.h"

namespace freeflow::ffl {

// One at a time, with signals blocked, on a side stack. While it lives, take no lock that a thread
// of the program could hold.
class ThreadHold {
 public:
  ThreadHold();
  ~ThreadHold();
  ThreadHold(const ThreadHold&) = delete;
  ThreadHold& operator=(const ThreadHold&) = delete;

  // False if some thread could not be stopped.
  bool ok() const { return method_ != Method::kFailed; }
  // For a forked child, which has no other threads to release.
  void Abandon() { method_ = Method::kAlone; }

 private:
  enum class Method : uint8_t { kAlone, kTracer, kSignal, kFailed };

  ThreadList threads_;
  Method method_ = Method::kFailed;
};

// hold_by_tracer.cc: a helper process stops the threads with ptrace. They cannot tell.
bool HoldByTracer(ThreadList& threads);
void ReleaseFromTracer();

// hold_by_signal.cc: for when ptrace is forbidden, or a debugger has the process. A thread that is
// in a call such as poll() or nanosleep() gets EINTR, as it does when another calls setuid().
bool HoldBySignal(ThreadList& threads);
void ReleaseFromSignal();

}  // namespace freeflow::ffl
