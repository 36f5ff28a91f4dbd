// The sender's part in sharing bottlenecks: it measures each aggregate that has a backlog, claims
// for it (arbiter.h), and keeps the caps that the answers give.
//
// A cap for another's share lapses when its arbiter falls silent, which leaves the network's own
// congestion control. A cap for an ingress limit stays.
#pragma once

#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "core/device/registry.h"
#include "core/runtime/runtime.h"
#include "core/shares/timing.h"

namespace freeflow::shares {

class Aggregates {
 public:
  // `on_new_cap` is called when an aggregate's cap has changed or gone.
  Aggregates(Runtime& runtime, Registry& registry,
             std::function<void(const std::shared_ptr<AggregatePair>&)> on_new_cap);

  // The QP may send to its peer. Call it again when that peer, or its ingress limit, may have
  // changed.
  void Join(QueuePair& qp);

  void OnPosted(const QueuePair& qp, Aggregate& aggregate, uint64_t bytes) {
    aggregate.bytes_in_flight += bytes;
    if (aggregate.bytes_in_flight >= Aggregate::kBacklogBytes || aggregate.cap.limits())
      OnBacklog(qp, aggregate, bytes);
  }
  void OnDelivered(Aggregate& aggregate, uint64_t bytes, const SendQueue::Batch& batch) const {
    aggregate.bytes_in_flight -= bytes;
    aggregate.delivered_bytes += bytes;
    if (aggregate.watch_from != kNever) return;
    aggregate.delivered_at = runtime_.now();
    aggregate.delay = runtime_.now() - batch.posted_at;
    aggregate.is_bursty = !batch.is_chunk && bytes > Aggregate::kBurstBytes;
    aggregate.delivered_in_delay =
        static_cast<uint32_t>(aggregate.delivered_bytes) - batch.delivered_before;
    if (aggregate.bytes_in_flight < Aggregate::kBacklogBytes)
      aggregate.dry_since = std::min(aggregate.dry_since, runtime_.now());
  }

  void OnMessage(NodeId from, const peer::Allowance& allowance);

  Duration interval() const { return interval_; }

 private:
  struct Watched {
    std::shared_ptr<AggregatePair> pair;
    Aggregate* aggregate;
  };
  struct RailLoad {
    uint64_t delivered_bytes = 0;
    Time at{};
    bool is_full = false;
  };

  Duration Period() const {
    return std::max(interval_, kIntervalPerAggregate * std::ssize(watched_));
  }
  bool IsPeerOnThisHost(const QueuePair& qp) const;
  void OnBacklog(const QueuePair& qp, Aggregate& aggregate, uint64_t bytes);
  void ConsiderWatching(const QueuePair& qp, Aggregate& aggregate);
  void ReviewAll();
  void MeasureRails();
  // False if it has come to rest.
  bool Review(const Watched& watched);
  bool AwaitsLine(Aggregate& aggregate, const Container& container, bool has_waited_at_gate) const;
  void MeasureRates(Aggregate& aggregate, bool awaits_line) const;
  void FindHindrance(Aggregate& aggregate, bool has_waited_at_gate) const;
  std::optional<NodeId> ArbiterOf(const Watched& watched, const Container& container,
                                  peer::Venue venue) const;
  void Deal(const Watched& watched, const Container* container, peer::Venue venue,
            std::optional<NodeId> arbiter);
  void ApplyCaps(const Watched& watched);

  Runtime& runtime_;
  Registry& registry_;
  std::function<void(const std::shared_ptr<AggregatePair>&)> on_new_cap_;
  const Duration interval_ = IntervalOn(runtime_.capabilities());
  std::map<std::tuple<ContainerId, RailId, Gid>, std::weak_ptr<AggregatePair>> pairs_;
  size_t next_sweep_size_ = 0;           // at which the pairs that have gone are erased
  std::map<uint64_t, Watched> watched_;  // by the aggregate's id
  std::array<RailLoad, kMaxRails> loads_;
  Timer timer_{runtime_.timers(), [this] { ReviewAll(); }};
};

}  // namespace freeflow::shares
