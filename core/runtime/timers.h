// The shard's timers. A class that has work to do later owns a Timer, or Deadlines for many
// objects. Shard::Poll() runs those that are due, and tells its caller when the next one is.
#pragma once

#include <functional>
#include <set>
#include <utility>
#include <vector>

#include "core/types/clock.h"

namespace freeflow {

class Timer;

class Timers {
 public:
  // The time of the current or the last poll.
  Time now() const { return now_; }
  Time next() const { return next_; }

  void SetNow(Time now) { now_ = now; }
  // Runs each due timer once, in the order in which the timers were made.
  void RunDue();

 private:
  friend class Timer;

  void FindNext();

  Time now_{};
  Time next_ = kNever;
  std::vector<Timer*> timers_;
};

// It must last as long as its Timers runs.
class Timer {
 public:
  // The timer is no longer set when `handler` is called.
  Timer(Timers& timers, std::function<void()> handler);
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;

  bool is_set() const { return due_ != kNever; }
  // kNever cancels it.
  void Set(Time due);
  void SetNoLaterThan(Time due) {
    if (due < due_) Set(due);
  }

 private:
  friend class Timers;

  Timers& timers_;
  std::function<void()> handler_;
  Time due_ = kNever;
};

// A deadline for each of many objects, behind one Timer.
template <typename Key>
class Deadlines {
 public:
  // The key's deadline has been removed when `handler` is called.
  Deadlines(Timers& timers, std::function<void(Key)> handler)
      : timers_(timers), handler_(std::move(handler)), timer_(timers, [this] { RunDue(); }) {}

  void Add(Time due, Key key) {
    if (due == kNever) return;
    deadlines_.emplace(due, key);
    timer_.SetNoLaterThan(due);
  }
  void Remove(Time due, Key key) {
    if (deadlines_.erase({due, key}) != 0) SetTimer();
  }

 private:
  void SetTimer() { timer_.Set(deadlines_.empty() ? kNever : deadlines_.begin()->first); }
  void RunDue() {
    while (!deadlines_.empty() && deadlines_.begin()->first <= timers_.now())
      handler_(deadlines_.extract(deadlines_.begin()).value().second);
    SetTimer();
  }

  Timers& timers_;
  std::function<void(Key)> handler_;
  std::set<std::pair<Time, Key>> deadlines_;
  Timer timer_;
};

}  // namespace freeflow
