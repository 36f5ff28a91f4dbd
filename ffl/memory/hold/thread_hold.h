// Holds the program's other threads still while pages move.
//
// A page that moves may hold data that another thread is writing, that the kernel is writing for
// it, or a futex that it waits on, whose key the move changes. Stopping the thread covers all
// three: its system call ends, or goes on afterwards (resumption.h). Write-protection covers only
// the first.
#pragma once

#include <cstdint>

#include "ffl/memory/hold/threads.h"

namespace freeflow::ffl {

// One at a time, with signals blocked, on a side stack. While it lives, take no lock that a thread
// of the program could hold, and allocate nothing.
class ThreadHold {
 public:
  // A signal can be missed by a call that begins at that very moment, so it is the last resort.
  enum class Means : uint8_t { kTracerOnly, kTracerOrSignal };

  // Call it before leaving the program's stack. False if there is no memory.
  static bool Prepare();

  explicit ThreadHold(Means means);
  ~ThreadHold();
  ThreadHold(const ThreadHold&) = delete;
  ThreadHold& operator=(const ThreadHold&) = delete;

  // False if some thread could not be stopped.
  bool ok() const { return method_ != Method::kFailed; }
  // io_uring's workers are not stopped, since that would fail their requests. They get no more work
  // now, and this is true once they have finished what they had.
  bool AreIoThreadsIdle() const;
  // For a forked child, which has no other threads to release.
  void Abandon() { method_ = Method::kAlone; }

 private:
  enum class Method : uint8_t { kAlone, kTracer, kSignal, kFailed };

  ThreadList threads_;
  Method method_ = Method::kFailed;
};

// hold_by_tracer.cc: a helper process stops the threads with ptrace.
bool PrepareTracer();
bool HoldByTracer(ThreadList& threads);
void ReleaseFromTracer();

// hold_by_signal.cc: for when ptrace is forbidden, or a debugger has the process.
bool HoldBySignal(ThreadList& threads);
void ReleaseFromSignal();

}  // namespace freeflow::ffl
