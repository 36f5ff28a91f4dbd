#include "ffr/shard/pacer.h"

#include "ffr/loop/event_loop.h"

namespace freeflow::router {
namespace {

using admin::Mode;
using std::chrono::microseconds;
using std::chrono::milliseconds;

constexpr Duration kSurveyInterval = microseconds(20);
constexpr Duration kStreamsBusyFor = milliseconds(1);
constexpr Duration kBulkCountsFor = milliseconds(3);
constexpr uint32_t kNaps = 16;  // which last about as long
constexpr Duration kMoveInterval = milliseconds(5);
// Shorter messages gain more from a second core than from the sender's cache.
constexpr uint64_t kFollowedMessageBytes = 8192;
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

// To one of `cores`, or to any other. False if it may use none such.
bool Move(const cpu_set_t& cores, bool onto) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return false;
  cpu_set_t wanted;
  CPU_AND(&wanted, &allowed, &cores);
  if (!onto) CPU_XOR(&wanted, &allowed, &wanted);
  if (CPU_COUNT(&wanted) == 0 || sched_setaffinity(0, sizeof wanted, &wanted) != 0) return false;
  sched_setaffinity(0, sizeof allowed, &allowed);
  return true;
}

// A store would take the cache line from the program.
void Hint(std::atomic<uint32_t>& word, uint32_t value) {
  if (word.load(std::memory_order_relaxed) != value) word.store(value, std::memory_order_relaxed);
}

bool SetPolicy(int policy) {
  const sched_param parameters{.sched_priority = sched_get_priority_min(policy)};
  return sched_setscheduler(0, policy, &parameters) == 0;
}

}  // namespace

Pacer::Pacer(Shard& shard, Mode mode, bool allow_realtime) : shard_(shard) {
  cpu_set_t allowed;
  cores_ = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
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

void Pacer::OnPoll(Time now, const Shard::PollResult& result, bool crossed) {
  CountBusyTime(now, result.worked);
  policy_.OnPoll(now, result.worked || crossed);
  if (crossed) streams_busy_until_ = now + kStreamsBusyFor;
  const bool stream_input = crossed && result.last_sender == nullptr;
  if (stream_input) policy_.OnStreamInput(now);
  deferral_.OnPoll(now, result.last_sender, stream_input);
  if (realtime_ && !policy_.MayRunRealtime(now)) SetRealtime(false);
  if (now >= next_survey_) Survey(now);
  if (shares_core_ && result.last_sender != nullptr) {
    const uint32_t cpu = CpuOf(*result.last_sender);
    const bool here = cpu == static_cast<uint32_t>(sched_getcpu());
    policy_.OnSend(now, here);
    if (!here && result.last_sender == deferral_.Streamer(now) &&
        result.sent.bytes >= kFollowedMessageBytes * result.sent.requests)
      Follow(cpu, now);
  }
}

// A poll with work is followed by another, with no sleep between.
void Pacer::CountBusyTime(Time now, bool worked) {
  if (busy_since_) busy_ += now - *busy_since_;
  busy_since_ = worked ? std::optional(now) : std::nullopt;
}

bool Pacer::Spin(Time now) {
  if (mode_ == Mode::kLowCpu) return false;
  if (mode_ == Mode::kAdaptive) {
    if (shares_core_) return policy_.LingeringPays(now);
    if ((pages_.empty() && !streams_are_busy(now)) || !policy_.SpinningPays(now)) return false;
  }
  SetRealtime(false);
  if (now >= next_rest_) {
    next_rest_ = now + kRestInterval;
    shard_.RestIdleContexts(kRestWhenSpinning);
  }
  if (shares_core_) {
    sched_yield();
  } else if (streams_are_busy(now)) {
    // Beside a trip through the kernel, a yield costs little, and it shows whether the core is
    // free.
    const Time before = Now();
    sched_yield();
    policy_.OnYield(now, Now() - before);
  } else {
    __builtin_ia32_pause();
  }
  return true;
}

Pacer::SleepTerms Pacer::BeforeSleep(Time now) {
  if (now >= next_rest_) {
    next_rest_ = now + kRestInterval;
    shard_.RestIdleContexts(kRestWhenSleeping);
  }
  // A sleeper that shares a core must get it the moment it is woken.
  if (may_use_realtime_ && (shares_core_ || policy_.HasRival(now)) && policy_.MayRunRealtime(now))
    SetRealtime(true);
  const abi::DoorbellPage* streamer = deferral_.Streamer(now);
  return {streamer, streamer == nullptr ? kNever : now + DeferredWakePolicy::kLongestDeferral};
}

void Pacer::OnWake(Time now) {
  deferral_.OnWake(policy_.OnWake(now));
  next_survey_ = now;  // this may be another core
}

// The hints come from containers. One that lies can stop the router from spinning, as it could by
// really running on the router's core.
void Pacer::Survey(Time now) {
  next_survey_ = now + kSurveyInterval;
  const std::optional<bool> requested = shard_.ListActivePages(now - kProgramsCountFor, pages_);
  mode_ = ModeFor(requested ? requested : host_fastpath_);
  cpu_set_t taken;
  CPU_ZERO(&taken);
  bool programs_share = false;
  for (const Shard::ActivePage& active : pages_) {
    const uint32_t cpu = CpuOf(*active.page);
    if (cpu >= CPU_SETSIZE) continue;
    programs_share = programs_share || CPU_ISSET(cpu, &taken);
    CPU_SET(cpu, &taken);
  }

  shares_core_ = CPU_ISSET(sched_getcpu(), &taken) && !MoveAwayFrom(taken, now);
  // A program yields to its own router, and wakes it cheaply. A rival does neither.
  if (!shares_core_ && streams_are_busy(now) && policy_.HasRival(now) && now >= next_migration_ &&
      !pages_.empty()) {
    next_migration_ = now + kMoveInterval;
    shares_core_ = Move(taken, /*onto=*/true);
  }

  const uint32_t crowded = shares_core_ || programs_share;
  // A bulk transfer keeps two cores busy: the router's, and the one that receives from TCP.
  const bool streams_lack_cores =
      now < streams_busy_until_ + kBulkCountsFor && cores_ < CPU_COUNT(&taken) + 2;
  for (const auto& [page, last_bulk_send] : pages_) {
    Hint(page->naps, streams_lack_cores && now < last_bulk_send + kBulkCountsFor ? kNaps : 0);
    Hint(page->crowded, crowded);
  }
}

// The kernel likes to wake the router on its waker's core, and has no reason to move it from there.
bool Pacer::MoveAwayFrom(const cpu_set_t& taken, Time now) {
  if (mode_ == Mode::kLowCpu || now < next_migration_) return false;
  if (mode_ == Mode::kAdaptive && !policy_.SpinningPays(now)) return false;
  next_migration_ = now + kMoveInterval;
  return Move(taken, /*onto=*/false);
}

// If it must share a core, that of a program that streams long messages is best: the bytes are in
// its cache, and stay in no other that the program would have to take them back from.
void Pacer::Follow(uint32_t cpu, Time now) {
  if (now < next_follow_ || cpu >= CPU_SETSIZE) return;
  next_follow_ = now + kMoveInterval;
  cpu_set_t core;
  CPU_ZERO(&core);
  CPU_SET(cpu, &core);
  Move(core, /*onto=*/true);
}

void Pacer::SetRealtime(bool realtime) {
  if (realtime != realtime_ && SetPolicy(realtime ? SCHED_FIFO : SCHED_OTHER)) realtime_ = realtime;
}

}  // namespace freeflow::router
