#include "ffr/shard/shard_runner.h"

#include <algorithm>

#include "ffr/shard/shards.h"

namespace freeflow::router {
namespace {

// A shard that does not sleep looks at its descriptors this often: sooner while they are in use,
// and after every idle poll while streams to other hosts are.
constexpr Duration kShortestIoInterval = std::chrono::microseconds(20);
constexpr Duration kLongestIoInterval = std::chrono::microseconds(500);
// Messages to other routers wait this long for those that the next polls make. One write costs as
// much as many polls, at both ends.
constexpr Duration kLongestHold = std::chrono::microseconds(30);

}  // namespace

ShardRunner::ShardRunner(Shards& shards, uint32_t index, Parts parts, admin::Mode mode,
                         bool allow_realtime)
    : shards_(shards),
      index_(index),
      parts_(std::move(parts)),
      switchboard_(shards, index),
      shard_(ffo::ShardNode(shards.self(), index), abi::Limits{}, switchboard_,
             shards.rails().NicsOf(index), *parts_.policy),
      pacer_(shard_, mode, allow_realtime),
      port_counters_(shard_, shards.janitor) {}

void ShardRunner::Step() {
  Time now = Now();
  if (has_output() && now >= hold_output_until_) {
    shards_.links.Flush();
    now = Now();
  }
  if (!has_output()) hold_output_until_ = now + kLongestHold;
  const Shard::PollResult result = shard_.Poll(now);
  if (!result.worked) hold_output_until_ = {};
  if (result.last_sender != nullptr) last_send_ = now;
  pacer_.OnPoll(now, result, std::exchange(data_moved_, false));
  bool disturbed = loop().RunSoon();
  if (shards_.have_threads()) disturbed = gate_.Offer() || disturbed;
  if (has_output() && now < next_io_check_ + kLongestHold) return;
  const bool io_is_due = now >= next_io_check_;
  if (!io_is_due && !disturbed && !result.worked && !pacer_.Spin(now)) {
    Sleep(now, std::min(result.next, port_counters_.Refresh(now)));
  } else if (io_is_due || (!result.worked && pacer_.streams_are_busy(now))) {
    CheckDescriptors();
  }
}

// With threads, the links are the main thread's.
bool ShardRunner::has_output() const {
  return !shards_.have_threads() && shards_.links.has_output();
}

void ShardRunner::CheckDescriptors() {
  const bool any = loop().Check();
  loop().Dispatch();
  const Time now = Now();
  port_counters_.Refresh(now);
  if (any) last_io_ = now;
  next_io_check_ = now + std::clamp((now - last_io_) / 8, kShortestIoInterval, kLongestIoInterval);
}

void ShardRunner::Sleep(Time now, Time until) {
  const bool has_thread = shards_.have_threads();
  const auto [defers_for, latest] = pacer_.BeforeSleep(now);
  if (has_output() || !shard_.PrepareToSleep(defers_for)) return;
  if (has_thread) gate_.Leave();
  loop().WaitUntil(std::min(until, latest));
  if (has_thread) gate_.Enter();
  shard_.Wake();
  last_io_ = Now();
  next_io_check_ = last_io_ + kShortestIoInterval;
  pacer_.OnWake(last_io_);
  loop().Dispatch();
}

}  // namespace freeflow::router
