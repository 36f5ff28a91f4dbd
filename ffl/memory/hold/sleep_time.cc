#include "ffl/memory/hold/sleep_time.h"

#include <sched.h>

#include "ffl/runtime/clock.h"
#include "ffl/runtime/proc_file.h"

namespace freeflow::ffl {
namespace {

using SchedText = std::array<char, 1536>;

// The file gives milliseconds with six decimals.
int64_t LastRunIn(std::string_view sched) {
  std::string_view text = FieldOf(sched, "se.exec_start");
  const uint64_t milliseconds = TakeNumber(text);
  return static_cast<int64_t>(milliseconds * kMillisecond + TakeNumber(text));
}

// 0 if it cannot be measured.
int64_t MeasureOffset(uint32_t cpu) {
  cpu_set_t before{};
  cpu_set_t only{};
  CPU_SET(cpu, &only);
  if (Syscall(SYS_sched_getaffinity, 0, sizeof before, &before) < 0 ||
      Syscall(SYS_sched_setaffinity, 0, sizeof only, &only) != 0) {
    return 0;
  }
  NowNanoseconds(CLOCK_THREAD_CPUTIME_ID);  // this brings the thread's own record up to date
  SchedText buffer;
  const int64_t ran = LastRunIn(ReadStart(AT_FDCWD, "/proc/thread-self/sched", buffer));
  const int64_t now = NowNanoseconds();
  Syscall(SYS_sched_setaffinity, 0, sizeof before, &before);
  return ran == 0 ? 0 : now - ran;
}

}  // namespace

SleepSample SampleSleep(const ThreadList& threads, int32_t tid) {
  SchedText buffer;
  const std::string_view sched = threads.Read(tid, "/sched", buffer);
  std::string_view sleeps = FieldOf(sched, "nr_voluntary_switches");
  const ThreadStat stat = threads.StatOf(tid);
  return {stat.asleep ? LastRunIn(sched) : 0, TakeNumber(sleeps), stat.cpu};
}

int64_t SchedulerClocks::StartOf(const SleepSample& sample) {
  const bool known = sample.last_ran != 0 && sample.cpu < kMaxCpus;
  if (known && offsets_[sample.cpu] == 0) offsets_[sample.cpu] = MeasureOffset(sample.cpu);
  const int64_t now = NowNanoseconds();
  if (!known || offsets_[sample.cpu] == 0) return now;
  const int64_t slept = std::max<int64_t>(now - (sample.last_ran + offsets_[sample.cpu]), 0);
  // NTP may slow CLOCK_MONOTONIC by 500 parts in a million, and a timeout must never be early.
  return now - (slept - slept / 1000);
}

}  // namespace freeflow::ffl
