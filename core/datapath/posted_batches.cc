#include "core/datapath/posted_batches.h"

namespace freeflow {

inline uint32_t PostedBatches::Count(const QueuePair& qp, Aggregate& aggregate, uint64_t bytes) {
  aggregates_.OnPosted(qp, aggregate, bytes);
  return static_cast<uint32_t>(aggregate.delivered_bytes);
}

void PostedBatches::Post(QueuePair& qp, std::span<nic::SendRequest> requests, uint32_t messages,
                         SendQueue::Batch batch) {
  SendQueue& send = qp.send;
  const uint32_t fetched = batch.fetched_bytes;
  const uint32_t written = batch.bytes - fetched;
  Hand(qp, requests, {batch.bytes, messages}, fetched);
  batch.kib_in_flight = (send.bytes_in_flight += batch.bytes) / 1024;
  batch.posted_at = runtime_.now();
  // A window can be bound before the QP has a peer, and so an aggregate.
  if (fetched != 0) batch.delivered_before = Count(qp, send.aggregates->read, fetched);
  if (written != 0) {
    const uint32_t delivered = Count(qp, send.aggregates->written, written);
    if (fetched == 0) batch.delivered_before = delivered;
  }
  if (send.batch_count == SendQueue::kMaxBatches) {
    batch.bytes += send.LastBatch().bytes;
    batch.fetched_bytes += send.LastBatch().fetched_bytes;
  } else {
    ++send.batch_count;
  }
  send.LastBatch() = batch;
  if (has_gates_) gates_.OnPosted(qp, batch, written, fetched, IsUrgent());
}

[[gnu::noinline]] void PostedBatches::Uncount(QueuePair& qp, const SendQueue::Batch& batch) {
  SendQueue& send = qp.send;
  if (has_gates_) {
    window_.OnDone(send, batch);
    gates_.OnDone(qp, batch);
  }
  send.bytes_in_flight -= batch.bytes;
  if (const uint32_t written = batch.bytes - batch.fetched_bytes) {
    qp.context->rail->delivered_bytes += written;
    aggregates_.OnDelivered(send.aggregates->written, written, batch);
  }
  if (batch.fetched_bytes != 0)
    aggregates_.OnDelivered(send.aggregates->read, batch.fetched_bytes, batch);
}

}  // namespace freeflow
