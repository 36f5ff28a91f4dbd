// The example of a scheduling policy, and a baseline for studies: flows take equal turns whoever
// owns them, as on a bare NIC. Of all the terms, it keeps only the link's limit.
#pragma once

#include <deque>

#include "core/sched/limiter.h"
#include "core/sched/scheduling_policy.h"

namespace freeflow {

class RoundRobin : public SchedulingPolicy {
 public:
  void SetLink(const LinkTerms& terms, Time now) override { link_.Set(terms.limit, now); }

  void AddFlow(FlowId /*flow*/, ContainerId /*container*/) override {}
  void RemoveFlow(FlowId flow, Time /*now*/) override { std::erase(ready_, flow); }
  void MarkReady(FlowId flow, Time /*now*/) override { ready_.push_back(flow); }

  std::optional<Turn> BeginTurn(Time now) override {
    if (NextTurnAt(now) > now) return std::nullopt;
    const FlowId next = ready_.front();
    ready_.pop_front();
    return Turn{next, {.bytes = nic::kChunkBytes, .requests = 32}};
  }

  void CancelTurn(FlowId flow, bool still_ready, Time /*now*/) override {
    if (still_ready) ready_.push_front(flow);
  }

  void EndTurn(FlowId flow, Work done, bool still_ready, Time now) override {
    link_.Spend(done, now);
    if (still_ready) ready_.push_back(flow);
  }

  Time NextTurnAt(Time now) const override {
    if (ready_.empty()) return kNever;
    return link_.OpensAt() <= now ? now : Limiter::TickFrom(link_.OpensAt());
  }

 private:
  Limiter link_;
  std::deque<FlowId> ready_;
};

}  // namespace freeflow
