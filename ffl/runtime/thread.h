// The library's threads.
#pragma once

#include <pthread.h>

#include <csignal>

namespace freeflow::ffl {

// Returns an errno value, or 0. The thread takes none of the program's signals.
inline int StartThread(pthread_t& thread, void* (*run)(void*), void* argument) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, &before);
  const int error = pthread_create(&thread, nullptr, run, argument);
  sigprocmask(SIG_SETMASK, &before, nullptr);
  return error;
}

inline int StartDetachedThread(void* (*run)(void*), void* argument) {
  pthread_t thread{};
  const int error = StartThread(thread, run, argument);
  if (error == 0) pthread_detach(thread);
  return error;
}

// No cancellation point.
inline void JoinThread(pthread_t thread) {
  int cancellation = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
  pthread_join(thread, nullptr);
  pthread_setcancelstate(cancellation, nullptr);
}

}  // namespace freeflow::ffl
