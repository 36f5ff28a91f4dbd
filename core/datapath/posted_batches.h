// Posts batches to the NIC, and keeps count of the bytes that are there: for the QP's window, its
// rail's gates and its aggregates.
#pragma once

#include <span>

#include "core/accounting/traffic_counters.h"
#include "core/datapath/line_gates.h"
#include "core/datapath/send_window.h"
#include "core/shares/aggregates.h"

namespace freeflow {

class PostedBatches {
 public:
  PostedBatches(Runtime& runtime, Registry& registry, TrafficCounters& traffic, SendPoller& poller,
                shares::Aggregates& aggregates)
      : runtime_(runtime),
        traffic_(traffic),
        aggregates_(aggregates),
        gates_(runtime, registry, poller) {}

  const SendWindow& window() const { return window_; }
  bool has_gates() const { return has_gates_; }
  LineGates& gates() { return gates_; }
  const LineGates& gates() const { return gates_; }

  // While a container of high priority has sent lately, turns and the NIC's queue are short.
  bool IsUrgent() const { return runtime_.now() < urgent_until_; }
  void NotePriority(const Container& container) {
    if (container.grant.terms.priority == nic::Priority::kHigh ||
        container.tenant->grant.terms.priority == nic::Priority::kHigh)
      urgent_until_ = runtime_.now() + kUrgentTime;
  }

  // `batch` has its end and its sizes. Of a message's chunks, only one counts among `messages`.
  void Post(QueuePair& qp, std::span<nic::SendRequest> requests, uint32_t messages,
            SendQueue::Batch batch);

  // The QP's list of batches has room.
  [[gnu::always_inline]] void PostBypassed(QueuePair& qp, std::span<nic::SendRequest> requests,
                                           uint32_t bytes, uint32_t fetched_bytes) {
    SendQueue& send = qp.send;
    ++send.batch_count;
    send.LastBatch() = {
        .end = send.ring.taken(), .bytes = bytes, .is_bypassed = true, .posted_at = runtime_.now()};
    Hand(qp, requests, {bytes, static_cast<uint32_t>(requests.size())}, fetched_bytes);
  }

  [[gnu::always_inline]] void ForgetFirst(QueuePair& qp) {
    SendQueue& send = qp.send;
    const SendQueue::Batch& batch = send.batches[send.first_batch];
    qp.context->container->bytes_in_flight[Raw(qp.context->rail->id)] -= batch.bytes;
    if (batch.is_bypassed) {
      send.path_bytes.reset();
    } else {
      Uncount(qp, batch);
    }
    send.first_batch = (send.first_batch + 1) % SendQueue::kMaxBatches;
    --send.batch_count;
  }

 private:
  static constexpr Duration kUrgentTime = std::chrono::milliseconds(100);

  [[gnu::always_inline]] void Hand(QueuePair& qp, std::span<nic::SendRequest> requests,
                                   const Work& work, uint32_t fetched_bytes) {
    qp.context->container->bytes_in_flight[Raw(qp.context->rail->id)] += work.bytes;
    traffic_.CountSends(qp, work, fetched_bytes);
    // The shard must learn when a batch is done, whether or not the program asked to.
    requests.back().flags |= send_flag::kSignalled;
    qp.context->nic().PostSends(qp.link.qpn, requests);
  }
  // Returns what the aggregate has delivered so far, modulo 2^32.
  uint32_t Count(const QueuePair& qp, Aggregate& aggregate, uint64_t bytes);
  void Uncount(QueuePair& qp, const SendQueue::Batch& batch);

  Runtime& runtime_;
  TrafficCounters& traffic_;
  shares::Aggregates& aggregates_;
  SendWindow window_{runtime_};
  const bool has_gates_ = !runtime_.nic_copies() && !window_.is_unbounded();
  LineGates gates_;
  Time urgent_until_ = Time::min();
};

}  // namespace freeflow
