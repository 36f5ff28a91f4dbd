// The interface of a scheduling policy: which QP sends next, and how much.
// A flow is one QP's send queue. The shard's thread makes every call, and time never goes back.
// docs/scheduling.md shows how to add a policy.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>

#include "core/sched/terms.h"
#include "core/types/clock.h"
#include "core/types/ids.h"

namespace freeflow {

// Small and dense, so a policy can index an array with it. Reused after RemoveFlow().
enum class FlowId : uint32_t {};

// No core copies faster.
inline constexpr float kLeastNsPerByte = 1.0F / 64;

struct Work {
  uint64_t bytes = 0;
  uint32_t requests = 0;
  // Of work done: the router's time beyond the usual for so many requests. It goes into copies, on
  // a NIC with no line, and into flushing a failed QP.
  float extra_ns = 0;
};

struct Turn {
  FlowId flow;
  // The turn ends when either is reached, and neither is 0. Its last request may go past the bytes:
  // by a whole message, if that cannot be cut.
  Work allowance;
};

struct LinkTerms {
  Limit limit;
  uint64_t line_bits = 0;  // as in nic::Capabilities
};

// How far the two token buckets of a limit are in debt. Savings are negative.
struct Balance {
  int64_t bytes_ns;
  int64_t requests_ns;
};

using Spender = std::variant<ContainerId, FlowId>;

class SchedulingPolicy {
 public:
  // How much the shard does to make the policy's order count.
  enum class Reach : uint8_t {
    kNothing,  // requests go to the NIC as they come
    kNic,      // it keeps the NIC's queue short while containers compete
    kNetwork,  // it also divides bottlenecks beyond the NIC by the terms (core/shares/)
  };

  virtual ~SchedulingPolicy() = default;

  virtual Reach reach() const { return Reach::kNic; }

  // Each adds what is new, or changes its terms. A tenant comes before its containers and goes
  // after them, and so does a container with its flows.
  virtual void SetLink(const LinkTerms& /*terms*/, Time /*now*/) {}
  virtual void SetTenant(TenantId /*tenant*/, const Terms& /*terms*/, Time /*now*/) {}
  virtual void SetContainer(ContainerId /*container*/, TenantId /*tenant*/, const Terms& /*terms*/,
                            const Limit& /*of_each_flow*/, Time /*now*/) {}
  virtual void RemoveTenant(TenantId /*tenant*/) {}
  virtual void RemoveContainer(ContainerId /*container*/, Time /*now*/) {}

  virtual void AddFlow(FlowId flow, ContainerId container) = 0;
  // The flow may be ready, but is not in a turn.
  virtual void RemoveFlow(FlowId flow, Time now) = 0;

  // The flow has work. It is not ready already, and not in a turn.
  virtual void MarkReady(FlowId flow, Time now) = 0;

  // Picks a ready flow, or none. EndTurn() or CancelTurn() follows before any other change.
  virtual std::optional<Turn> BeginTurn(Time now) = 0;
  virtual void EndTurn(FlowId flow, Work done, bool still_ready, Time now) = 0;
  // The NIC has no room. A flow that is still ready keeps its place.
  virtual void CancelTurn(FlowId flow, bool still_ready, Time now) = 0;
  // Whether the flow may send a little with no turn, and at no cost, while no flow is ready.
  virtual bool MayBypass(FlowId /*flow*/) const { return false; }
  // During a turn: whose is likely to come next. The shard only prefetches by it.
  virtual FlowId GuessNext(FlowId current) const { return current; }

  // When BeginTurn() may next pick a flow if nothing changes: `now`, later, or kNever.
  virtual Time NextTurnAt(Time now) const = 0;

  // A container that moves takes these along. It has no ready flow when they are set.
  virtual Balance BalanceOf(Spender /*spender*/, Time /*now*/) const { return {}; }
  virtual void SetBalance(Spender /*spender*/, const Balance& /*balance*/, Time /*now*/) {}

  // One that its own limits do not hold back.
  virtual bool HasReadyFlow(ContainerId /*container*/) const { return false; }

  // For how long its own limit has kept work waiting. A container's includes those of its flows.
  virtual Duration LinkThrottled(Time /*now*/) const { return {}; }
  virtual Duration Throttled(TenantId /*tenant*/, Time /*now*/) const { return {}; }
  virtual Duration Throttled(ContainerId /*container*/, Time /*now*/) const { return {}; }
};

}  // namespace freeflow
