// When a thread fell asleep. The kernel keeps no deadline for some calls that a stop interrupts, so
// this is the only way to tell how much of their timeout is left.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "ffl/memory/hold/threads.h"

namespace freeflow::ffl {

// Taken before the thread is disturbed.
struct SleepSample {
  int64_t last_ran = 0;  // on the scheduler's clock of that CPU; 0 if it is unknown
  uint64_t sleeps = 0;   // how often the thread has slept, this time included
  uint32_t cpu = 0;
};

SleepSample SampleSleep(const ThreadList& threads, int32_t tid);

// For one hold: each CPU's scheduler clock leaves out that CPU's interrupts and stolen time.
class SchedulerClocks {
 public:
  // A time on CLOCK_MONOTONIC that is not before the sleep began. It may run on that CPU briefly.
  int64_t StartOf(const SleepSample& sample);

 private:
  static constexpr uint32_t kMaxCpus = 1024;
  std::array<int64_t, kMaxCpus> offsets_{};  // to CLOCK_MONOTONIC; 0 until it is measured
};

}  // namespace freeflow::ffl
