// The interface of a scheduling policy: which QP sends next, and how much.
// A flow is one QP's send queue. The shard's thread makes every call.
#pragma once

#include <cstdint>
#include <optional>

#include "core/clock.h"
#include "core/ids.h"

namespace freeflow {

// Small and dense, so a policy can index an array with it. Reused after RemoveFlow().
enum class FlowId : uint32_t {};

struct Work {
  uint64_t bytes = 0;
  uint32_t requests = 0;
};

struct Turn {
  FlowId flow;
  // The turn ends when either is reached. Its last request may go past the bytes.
  Work allowance;
};

class SchedulingPolicy {
 public:
  virtual ~SchedulingPolicy() = default;

  virtual void AddFlow(FlowId flow, TenantId tenant, ContainerId container) = 0;
  // The flow may be ready, but is not in a turn.
  virtual void RemoveFlow(FlowId flow) = 0;

  // The flow has work. It is not ready already, and not in a turn.
  virtual void MarkReady(FlowId flow) = 0;

  // Picks a ready flow, or none. EndTurn() follows before any other change.
  virtual std::optional<Turn> BeginTurn(Time now) = 0;
  virtual void EndTurn(FlowId flow, Work done, bool still_ready) = 0;
  // During a turn: whose is likely to come next. The shard only prefetches by it.
  virtual FlowId GuessNext(FlowId current) const { return current; }

  // When BeginTurn() will next pick a flow if nothing changes: `now`, later, or kNever.
  virtual Time NextTurnAt(Time now) const = 0;
};

}  // namespace freeflow
