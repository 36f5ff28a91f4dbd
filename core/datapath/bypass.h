// Posts a lone sender's small requests without the scheduler, as Linux bypasses an empty qdisc.
//
// While no other QP has work, and none has had a backlog lately, there is no order to decide. The
// requests are checked and show in the metrics like any others, but windows, gates and aggregates
// leave them out. A flow with a limit or a cap never bypasses.
#pragma once

#include "core/datapath/posted_batches.h"
#include "core/datapath/send_batch.h"

namespace freeflow {

class Bypass {
 public:
  Bypass(Runtime& runtime, SendBatch& batch, PostedBatches& posted)
      : runtime_(runtime), batch_(batch), posted_(posted) {}

  // The scheduler has given the QP a turn.
  void OnTurn(const QueuePair& qp, const Work& done) {
    if (!HasLittleAtNic(qp) || done.requests >= kMost.requests)
      shut_until_ = runtime_.now() + kShutTime;
  }

  // The QP is watched, and no other is ready. Returns what it has posted, which may be nothing.
  [[gnu::always_inline]] Work Send(QueuePair& qp) {
    SendQueue& send = qp.send;
    if (runtime_.now() < shut_until_ || !IsPlain(qp) || !runtime_.scheduler().MayBypass(qp.flow))
      return {};
    const uint32_t places = std::min(kMost.requests, send.depth - send.ring.in_flight());
    if (places == 0) return {};
    const Work work = batch_.TakeAlike(qp, {nic::kChunkBytes, places}, longest_, 0);
    if (work.requests == 0) return work;
    Container& container = *qp.context->container;
    container.waits.Add({});
    posted_.NotePriority(container);
    send.phase_since = runtime_.now();
    const auto bytes = static_cast<uint32_t>(work.bytes);
    const auto fetched_bytes = static_cast<uint32_t>(batch_.TakeFetchedBytes());
    if (bytes < kMost.bytes) [[likely]] {
      posted_.PostBypassed(qp, batch_.First(work.requests), bytes, fetched_bytes);
    } else {
      // Together they are the start of a backlog.
      posted_.Post(qp, batch_.First(work.requests), work.requests,
                   {.end = send.ring.taken(), .bytes = bytes, .fetched_bytes = fetched_bytes});
      shut_until_ = runtime_.now() + kShutTime;
    }
    return work;
  }

 private:
  static constexpr Work kMost{.bytes = Aggregate::kBacklogBytes, .requests = 32};
  // A backlog that runs dry for a moment keeps its claim on the NIC.
  static constexpr Duration kShutTime = std::chrono::milliseconds(100);

  static bool HasLittleAtNic(const QueuePair& qp) {
    return qp.context->container->bytes_in_flight[Raw(qp.context->rail->id)] < kMost.bytes;
  }
  // It is connected, and waits for nothing.
  static bool IsPlain(const QueuePair& qp) {
    const SendQueue& send = qp.send;
    return send.open && send.aggregates && !send.aggregates->is_paced &&
           send.batch_count < SendQueue::kMaxBatches && send.failure == Status::kSuccess &&
           HasLittleAtNic(qp);
  }

  Runtime& runtime_;
  SendBatch& batch_;
  PostedBatches& posted_;
  const uint32_t longest_ = std::min<uint32_t>(kMost.bytes, runtime_.limits().message_bytes);
  Time shut_until_ = Time::min();
};

}  // namespace freeflow
