#include "core/runtime/timers.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace freeflow {

void Timers::RunDue() {
  for (Timer* timer : timers_) {
    if (timer->due_ > now_) continue;
    timer->due_ = kNever;
    timer->handler_();
  }
  FindNext();
}

void Timers::FindNext() {
  next_ = kNever;
  for (const Timer* timer : timers_) next_ = std::min(next_, timer->due_);
}

Timer::Timer(Timers& timers, std::function<void()> handler)
    : timers_(timers), handler_(std::move(handler)) {
  timers.timers_.push_back(this);
}

void Timer::Set(Time due) {
  due_ = due;
  timers_.FindNext();
}

}  // namespace freeflow
