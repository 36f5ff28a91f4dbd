// ns-3's simulator, as the fabric uses it: time in picoseconds, and alarms that allocate nothing.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>

#include "core/types/clock.h"

namespace freeflow::roce {

using Picos = std::chrono::duration<int64_t, std::pico>;

inline constexpr Picos kNoTime = Picos::max();

// Picoseconds last for 106 days. What comes later never comes.
inline Picos PicosOf(Time time) { return time > std::chrono::days(100) ? kNoTime : Picos(time); }
inline Time TimeOf(Picos time) { return std::chrono::floor<Time>(time); }
inline double SecondsIn(Picos time) { return std::chrono::duration<double>(time).count(); }

inline Picos TimeToSend(uint64_t bytes, double bits_per_second) {
  return Picos(static_cast<int64_t>(static_cast<double>(bytes) * 8e12 / bits_per_second + 0.999));
}

class Clock;

class Alarm {
 public:
  Alarm(Clock& clock, std::function<void()> ring);
  ~Alarm();
  Alarm(const Alarm&) = delete;
  Alarm& operator=(const Alarm&) = delete;

  // It rings once, at the earliest of the times that it has been set to since it last rang.
  void Set(Picos at) {
    if (at < due_) Schedule(at);
  }
  void Unset();

 private:
  class Event;

  void Schedule(Picos at);

  Clock& clock_;
  std::function<void()> ring_;
  Picos due_ = kNoTime;
  Event* event_;  // ns-3 holds it too, while it is scheduled
};

// ns-3 has one simulator in a process, so there is one of these at a time. It starts at 0.
class Clock {
 public:
  Clock();
  ~Clock();

  Picos now() const { return now_; }
  // No alarm is set, so nothing more will happen by itself.
  bool idle() const { return alarms_set_ == 0; }

  // Rings the alarms in order, until that time or Interrupt().
  void RunUntil(Picos end);
  void Interrupt();
  // From an event of ns-3's own, before anything else here is called.
  void CatchUp();

 private:
  friend class Alarm;

  Picos now_{};
  uint64_t alarms_set_ = 0;
  bool running_ = false;
  Alarm end_{*this, [this] { Interrupt(); }};
};

}  // namespace freeflow::roce
