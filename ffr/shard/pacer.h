// Carries out the router's mode: watches which cores the programs use, keeps off them where it can,
// and says when to spin.
#pragma once

#include <sched.h>

#include <vector>

#include "core/shard.h"
#include "ffo/base/host/settings.h"
#include "ffr/shard/deferred_wake_policy.h"
#include "ffr/shard/spin_policy.h"

namespace freeflow::router {

class Pacer {
 public:
  struct SleepTerms {
    const abi::DoorbellPage* defers_for = nullptr;  // the program that may put off ending it
    Time until = kNever;
  };

  // Call everything on the shard's thread, whose scheduling this changes.
  Pacer(Shard& shard, admin::Mode mode, bool allow_realtime);

  void Configure(admin::Mode mode, bool allow_realtime);
  // The policy's Fastpath switch for this host, which goes before the mode that was configured.
  void SetFastpath(std::optional<bool> fastpath) { host_fastpath_ = fastpath; }
  admin::Mode mode() const { return ModeFor(host_fastpath_); }
  // Whether the router was told that it may use SCHED_FIFO, and the kernel lets it.
  bool may_use_realtime() const { return may_use_realtime_; }

  bool streams_are_busy(Time now) const { return now < streams_busy_until_; }
  // The time that polls with work have taken.
  Duration busy() const { return busy_; }

  // `crossed`: data went to another host, or came from one.
  void OnPoll(Time now, const Shard::PollResult& result, bool crossed);
  // After a poll with no work: waits a moment and returns true, or returns false to sleep.
  bool Spin(Time now);
  SleepTerms BeforeSleep(Time now);
  void OnWake(Time now);

 private:
  admin::Mode ModeFor(std::optional<bool> fastpath) const;
  void CountBusyTime(Time now, bool worked);
  void Survey(Time now);
  bool MoveAwayFrom(const cpu_set_t& taken, Time now);
  void Follow(uint32_t cpu, Time now);
  void SetRealtime(bool realtime);

  Shard& shard_;
  admin::Mode configured_ = admin::Mode::kAdaptive;
  std::optional<bool> host_fastpath_;
  admin::Mode mode_ = admin::Mode::kAdaptive;  // with the switches of the containers at work
  SpinPolicy policy_;
  DeferredWakePolicy deferral_;
  bool may_use_realtime_ = false;
  bool realtime_ = false;

  // Of the programs that have posted or been given a completion lately.
  std::vector<Shard::ActivePage> pages_;
  bool shares_core_ = false;  // with one of them
  int cores_ = 0;             // that the router may use
  Time streams_busy_until_{};
  Time next_survey_{};
  Time next_migration_{};
  Time next_follow_{};
  Time next_rest_{};
  Duration busy_{};
  std::optional<Time> busy_since_;
};

}  // namespace freeflow::router
