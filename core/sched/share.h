// One node of the tree that fair_share.h schedules: the link, a tenant, a container or a flow.
#pragma once

#include <algorithm>
#include <cstdint>
#include <set>

#include "core/sched/indexed_heap.h"
#include "core/sched/limiter.h"
#include "core/sched/stopwatch.h"

namespace freeflow {

// What work costs among the children of one share: the time that it takes of whatever is scarcest
// there, counted in the bytes that bulk transfers move meanwhile. So under a limit on bytes,
// siblings get equal bytes; and where the router's core is the limit, they get equal parts of that.
class Prices {
 public:
  // From the figures in docs/performance.md.
  static constexpr double kRouterNsPerRequest = 100;
  static constexpr double kRouterNsPerTurn = 200;

  Prices() = default;
  // Those of the NIC alone. The router copies for one that has no line.
  explicit Prices(uint64_t line_bits)
      : ns_per_byte_(line_bits == 0 ? kLeastNsPerByte : 8e9 / static_cast<double>(line_bits)) {}

  Prices Under(const Limiter& limiter) const {
    Prices lower = *this;
    lower.ns_per_byte_ = std::max(ns_per_byte_, limiter.ns_per_byte());
    lower.ns_per_request_ = std::max(ns_per_request_, limiter.ns_per_request());
    lower.bytes_per_ns_ = 1 / lower.ns_per_byte_;
    return lower;
  }

  double CostOf(const Work& turn) const {
    const auto bytes = static_cast<double>(turn.bytes);
    const double router_ns = turn.extra_ns + turn.requests * kRouterNsPerRequest + kRouterNsPerTurn;
    return std::max(bytes, std::max(router_ns, turn.requests * ns_per_request_) * bytes_per_ns_);
  }
  double BytesIn(Duration time) const { return static_cast<double>(time.count()) * bytes_per_ns_; }

 private:
  double ns_per_byte_ = 0;
  double ns_per_request_ = 0;
  double bytes_per_ns_ = 0;
};

struct Share {
  // Cost over weight. It never wraps round.
  using Clock = __int128;

  static uint32_t& ReadyPlace(Share& share) { return share.ready_place; }
  static uint32_t& GuaranteedPlace(Share& share) { return share.guaranteed_place; }
  static uint32_t& ThrottledPlace(Share& share) { return share.throttled_place; }

  // What a turn reads comes first.
  Share* parent = nullptr;
  uint32_t ready_place = kNotInHeap;
  std::optional<FlowId> flow;
  bool flow_is_ready = false;
  bool high_priority = false;
  bool urgent = false;        // it goes before the siblings that are not
  bool has_terms = false;     // it has a limit or a guarantee
  bool by_guarantee = false;  // that is why it has this turn
  bool contested = false;     // it has several children
  double clock_per_byte = 0;
  Clock clock = 0;

  // Of its children.
  Clock serving = 0;  // how far those with work have come
  IndexedHeap<Clock, Share, ReadyPlace> ready;
  IndexedHeap<Time, Share, GuaranteedPlace> guaranteed;  // those that are ready, by when it is due
  Prices prices;

  Limiter limiter;
  TokenBucket guarantee;
  uint32_t guaranteed_place = kNotInHeap;
  uint32_t throttled_place = kNotInHeap;
  Stopwatch throttled;

  Terms terms;
  Limit limit_of_flows;
  std::set<Share*> children;

  bool HasWork() const { return flow_is_ready || !ready.empty(); }
  bool HasUrgentChild() const { return !ready.empty() && ready.first().item->urgent; }
};

}  // namespace freeflow
