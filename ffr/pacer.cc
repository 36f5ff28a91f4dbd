#include "ffr/pacer.h"

namespace freeflow::router {
namespace {

using admin::Mode;
using std::chrono::microseconds;
using std::chrono::milliseconds;

constexpr Duration kSurveyInterval = microseconds(20);
constexpr Duration kMoveInterval = milliseconds(5);
// Longer than a time slice, so that a program that is waiting for a core still counts.
constexpr Duration kProgramsCountFor = milliseconds(10);

// Every context that is polled costs a little on each poll, and more on each sleep. One that is not
// must make a system call for its next request.
constexpr Duration kRestInterval = milliseconds(10);
constexpr Duration kRestWhenSpinning = milliseconds(1000);
constexpr Duration kRestWhenSleeping = milliseconds(20);

uint32_t CpuOf(const abi::DoorbellPage& page) {
  return page.program_cpu.load(std::memory_order_relaxed) - 1;
}

bool SetPolicy(int policy) {
  const sched_param parameters{.sched_priority = sched_get_priority_min(policy)};
  return sched_setscheduler(0, policy, &parameters) == 0;
}

}  // namespace

Pacer::Pacer(Shard& shard, Mode mode, bool allow_realtime) : shard_(shard) {
  Configure(mode, allow_realtime);
}

void Pacer::Configure(Mode mode, bool allow_realtime) {
  mode_ = configured_ = mode;
  SetRealtime(false);
  // A policy that the operator chose is left alone.
  may_use_realtime_ = allow_realtime && sched_getscheduler(0) == SCHED_OTHER &&
                      SetPolicy(SCHED_FIFO) && SetPolicy(SCHED_OTHER);
}

Mode Pacer::ModeFor(std::optional<bool> fastpath) const {
  if (!fastpath) return configured_;
  return *fastpath ? Mode::kFastpath : Mode::kLowCpu;
}

void Pacer::OnPoll(Time now, const Shard::PollResult& result) {
  policy_.OnPoll(now, result.worked);
  if (realtime_ && !policy_.MayRunRealtime(now)) SetRealtime(false);
  if (now >= next_survey_) Survey(now);
  if (shares_core_ && result.last_sender != nullptr) {
    policy_.OnSend(now, CpuOf(*result.last_sender) == static_cast<uint32_t>(sched_getcpu()));
  }
}

bool Pacer::Spin(Time now, bool between_hosts) {
  if (mode_ == Mode::kLowCpu) return false;
  if (mode_ == Mode::kAdaptive) {
    if (shares_core_) return policy_.LingeringPays(now);
    if (pages_.empty() || !policy_.SpinningPays(now)) return false;
  }
  SetRealtime(false);
  if (now >= next_rest_) {
    next_rest_ = now + kRestInterval;
    shard_.RestIdleContexts(kRestWhenSpinning);
  }
  // Beside a trip through the kernel, a yield costs little, and it shows whether the core is free.
  if (shares_core_ || between_hosts) {
    sched_yield();
  } else {
    __builtin_ia32_pause();
  }
  return true;
}

void Pacer::BeforeSleep(Time now) {
  if (now >= next_rest_) {
    next_rest_ = now + kRestInterval;
    shard_.RestIdleContexts(kRestWhenSleeping);
  }
  // A sleeper that shares a core must get it the moment it is woken.
  if (may_use_realtime_ && (shares_core_ || policy_.HasRival(now)) && policy_.MayRunRealtime(now))
    SetRealtime(true);
}

void Pacer::OnWake(Time now) {
  policy_.OnWake(now);
  next_survey_ = now;  // this may be another core
}

// The hints come from containers. One that lies can stop the router from spinning, as it could by
// really running on the router's core.
void Pacer::Survey(Time now) {
  next_survey_ = now + kSurveyInterval;
  const std::optional<bool> wish = shard_.ListActivePages(now - kProgramsCountFor, pages_);
  mode_ = ModeFor(wish ? wish : host_fastpath_);
  cpu_set_t taken;
  CPU_ZERO(&taken);
  bool programs_share = false;
  for (const abi::DoorbellPage* page : pages_) {
    const uint32_t cpu = CpuOf(*page);
    if (cpu >= CPU_SETSIZE) continue;
    programs_share = programs_share || CPU_ISSET(cpu, &taken);
    CPU_SET(cpu, &taken);
  }

  shares_core_ = CPU_ISSET(sched_getcpu(), &taken) && !MoveAwayFrom(taken, now);

  const uint32_t crowded = shares_core_ || programs_share;
  for (abi::DoorbellPage* page : pages_) {
    if (page->crowded.load(std::memory_order_relaxed) != crowded) {
      page->crowded.store(crowded, std::memory_order_relaxed);
    }
  }
}

// The kernel likes to wake the router on its waker's core, and has no reason to move it from there.
bool Pacer::MoveAwayFrom(const cpu_set_t& taken, Time now) {
  if (mode_ == Mode::kLowCpu || now < next_move_) return false;
  if (mode_ == Mode::kAdaptive && !policy_.SpinningPays(now)) return false;
  next_move_ = now + kMoveInterval;
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return false;
  cpu_set_t free;
  CPU_AND(&free, &allowed, &taken);
  CPU_XOR(&free, &allowed, &free);
  if (CPU_COUNT(&free) == 0 || sched_setaffinity(0, sizeof free, &free) != 0) return false;
  sched_setaffinity(0, sizeof allowed, &allowed);
  return true;
}

void Pacer::SetRealtime(bool realtime) {
  if (realtime != realtime_ && SetPolicy(realtime ? SCHED_FIFO : SCHED_OTHER)) realtime_ = realtime;
}

}  // namespace freeflow::router
