// The fabric's events: time in picoseconds, and alarms that allocate nothing. They have a queue of
// their own, which is faster than ns-3's. If ns-3's models are in use, the two take turns.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <queue>
#include <vector>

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
  friend class Clock;

  void Schedule(Picos at);

  Picos due_ = kNoTime;
  uint64_t order_ = 0;  // of its entry in the queue; 0 if it is not set
  Clock& clock_;
  std::function<void()> ring_;
  uint32_t slot_;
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

  // From now on, ns-3's events run too, and its time is this clock's.
  void JoinNs3();
  // From an event of ns-3's, before anything else here is called.
  void CatchUp();

 private:
  friend class Alarm;

  // One for a time that no longer holds is left to pass.
  struct Entry {
    Picos at;
    uint64_t order;  // among those of one time
    uint32_t slot;

    bool operator>(const Entry& other) const {
      return (at > other.at) | ((at == other.at) & (order > other.order));
    }
  };

  // False if it has stopped sooner.
  bool RunNs3Until(Picos end);

  Picos now_{};
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue_;
  std::vector<Alarm*> slots_;
  std::vector<uint32_t> free_slots_;
  uint64_t last_order_ = 0;
  uint64_t alarms_set_ = 0;
  bool running_ = false;
  bool has_joined_ns3_ = false;
  Picos ns3_runs_until_ = Picos::min();
  Alarm end_{*this, [this] { Interrupt(); }};
};

}  // namespace freeflow::roce
