// The default scheduling policy: equal shares among tenants, then among a tenant's containers, then
// among a container's QPs. Opening more QPs or containers therefore wins a tenant nothing.
//
// Each level is a start-time fair queue: a share's clock advances by what it sends, and the ready
// share with the earliest clock goes next.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "core/scheduling_policy.h"

namespace freeflow {

class FairShare final : public SchedulingPolicy {
 public:
  static constexpr Work kAllowance{.bytes = uint64_t{256} * 1024, .requests = 32};
  // A request costs as much as this many bytes, so floods of empty messages are charged too.
  static constexpr uint64_t kRequestCostBytes = 512;

  void AddFlow(FlowId flow, TenantId tenant, ContainerId container) override;
  void RemoveFlow(FlowId flow) override;
  void MarkReady(FlowId flow) override;
  std::optional<Turn> BeginTurn(Time now) override;
  void EndTurn(FlowId flow, Work done, bool still_ready) override;
  Time NextTurnAt(Time now) const override;
  FlowId GuessNext(FlowId current) const override;

 private:
  struct Share;

  // With copies of the share's fields, so that a walk of the heap touches nothing else.
  struct Place {
    uint64_t clock;
    Share* share;
    uint64_t id;

    bool operator<(const Place& other) const { return clock > other.clock; }
  };

  struct Share {
    Share* parent = nullptr;
    uint64_t id = 0;
    uint64_t clock = 0;
    uint64_t serving_clock = 0;  // of the child that last had a turn
    bool queued = false;
    std::vector<Place> ready;  // a heap of children, the earliest clock first
    std::map<uint64_t, std::unique_ptr<Share>> children;
  };

  static Share& ChildOf(Share& parent, uint64_t id);
  static void Enqueue(Share& share);

  Share root_;
  std::vector<Share*> flows_;
};

}  // namespace freeflow
