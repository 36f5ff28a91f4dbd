#include "core/datapath/cap_pacer.h"

#include <algorithm>

#include "core/sched/limiter.h"

namespace freeflow {
namespace {

// About a round trip in a rack, over which HPCC measures a link's load.
constexpr Duration kChunkTime = std::chrono::microseconds(2);
constexpr uint64_t kLeastChunkBytes = 1024;

// Completions are all that shows a rate, so a QP with rivals has one about this often.
constexpr Duration kBatchTime = std::chrono::microseconds(100);
constexpr uint64_t kLeastBatchBytes = uint64_t{32} * 1024;

Aggregate* FindNext(const SendQueue& send) {
  if (!send.segmenting && !send.ring.HasNext()) return nullptr;
  return send.NextIsRead() ? &send.aggregates->read : &send.aggregates->written;
}

// By Little's law, the QP's rate is what it has in flight over the delay.
uint64_t BatchBytes(const SendQueue& send, const Aggregate& aggregate) {
  const double part = std::chrono::duration<double>(std::max(kBatchTime, send.least_delay / 4)) /
                      std::max(aggregate.delay, kBatchTime);
  const auto bytes =
      static_cast<uint64_t>(std::min(part, 1.0) * static_cast<double>(send.bytes_in_flight));
  return std::max<uint64_t>(bytes / kLeastBatchBytes, 1) * kLeastBatchBytes;
}

}  // namespace

Aggregate* CapPacer::FindCapped(const QueuePair& qp) {
  Aggregate* aggregate = FindNext(qp.send);
  return aggregate != nullptr && aggregate->cap.limits() ? aggregate : nullptr;
}

uint64_t CapPacer::AllowedBytes(const QueuePair& qp) const {
  const Aggregate* aggregate = FindNext(qp.send);
  if (aggregate == nullptr) return UINT64_MAX;
  const uint64_t most = aggregate->has_rivals && !runtime_.nic_copies()
                            ? BatchBytes(qp.send, *aggregate)
                            : UINT64_MAX;
  if (!aggregate->cap.limits()) return most;
  return IsOpen(*aggregate) ? std::min(most, EarnedBytes(*aggregate)) : 0;
}

uint64_t CapPacer::EarnedBytes(const Aggregate& aggregate) const {
  const auto earned =
      static_cast<uint64_t>(std::min(aggregate.cap.TokensAt(runtime_.now() + kChunkTime), 0x1p30));
  const uint64_t unit = runtime_.nic_copies() ? nic::kChunkBytes : kLeastChunkBytes;
  return std::max(earned / unit * unit, unit);
}

void CapPacer::Wait(QueuePair& qp, Aggregate& aggregate) {
  if (std::exchange(qp.send.awaits_cap, true)) return;
  if (aggregate.waiting.empty()) aggregate.waited.Start(runtime_.now());
  aggregate.waiting.push_back(qp.flow);
  SetTimer(qp.send.aggregates, aggregate.cap.paid_until());
}

// Returns when to do it again.
Time CapPacer::Release(Aggregate& aggregate) {
  if (aggregate.waiting.empty()) return kNever;
  if (!IsOpen(aggregate)) return aggregate.cap.paid_until();
  uint64_t count = aggregate.cap.limits() ? EarnedBytes(aggregate) / kLeastChunkBytes : UINT64_MAX;
  for (; count != 0 && !aggregate.waiting.empty(); --count, aggregate.waiting.pop_front()) {
    if (QueuePair* qp = registry_.QpOf(aggregate.waiting.front())) {
      qp->send.awaits_cap = false;
      poller_.Unblock(*qp);
    }
  }
  if (!aggregate.waiting.empty()) return runtime_.now() + kChunkTime / 4;
  aggregate.waited.Stop(runtime_.now());
  return kNever;
}

void CapPacer::Release(const std::shared_ptr<AggregatePair>& pair) {
  SetTimer(pair, std::min(Release(pair->written), Release(pair->read)));
}

void CapPacer::SetTimer(const std::shared_ptr<AggregatePair>& pair, Time at) {
  if (at >= pair->release_at) return;
  // A software NIC's bursts disturb no congestion control, so it can save wake-ups.
  if (runtime_.nic_copies()) at = Limiter::TickFrom(at);
  if (pair->release_at != kNever) {
    timers_.Remove(pair->release_at, pair->timer);
    timed_.erase(pair->timer);
  }
  pair->release_at = at;
  pair->timer = ++last_number_;
  timed_[pair->timer] = pair;
  timers_.Add(at, pair->timer);
}

}  // namespace freeflow
