// Calls a handler at intervals, from the event loop.
#pragma once

#include <sys/timerfd.h>

#include "ffr/loop/event_loop.h"

namespace freeflow::router {

class Ticker {
 public:
  Ticker(EventLoop& loop, std::function<void()> handler)
      : watch_(loop.Add(os::UniqueFd(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC)),
                        [this, handler = std::move(handler)] {
                          uint64_t ticks = 0;
                          if (read(watch_->fd(), &ticks, sizeof ticks) > 0) handler();
                        })) {}

  // False if the kernel gave no timer.
  bool works() const { return watch_ != nullptr; }

  // The first call comes at once. `interval` is under a second.
  void Start(Duration interval) { Set({{.tv_nsec = interval.count()}, {.tv_nsec = 1}}); }
  // One call, after that long.
  void StartOnce(Duration delay) {
    constexpr std::chrono::seconds kSecond{1};
    Set({.it_value = {delay / kSecond, (delay % kSecond).count()}});
  }
  void Stop() { Set({}); }

 private:
  void Set(const itimerspec& times) {
    if (watch_) timerfd_settime(watch_->fd(), 0, &times, nullptr);
  }

  std::unique_ptr<EventLoop::Watch> watch_;
};

}  // namespace freeflow::router
