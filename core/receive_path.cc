#include "core/receive_path.h"

#include "core/completion_path.h"
#include "core/keys.h"
#include "core/link.h"

namespace freeflow {
namespace {

// Enough to spread the cost of asking over several messages.
constexpr uint32_t kBatchSize = 16;
static_assert(kBatchSize <= ShardState::kMaxBatch);

// A bad receive is an error only once a message lands on it. So it goes to the NIC in its place in
// the queue, as a buffer that no message can use.
constexpr nic::Segment kUnusable{.address = 0, .length = INT32_MAX, .key = nic::kNoKey};

nic::ReceiveRequest CheckNext(QueuePair& qp, nic::Segment* segments) {
  const uint32_t index = qp.receive.ring.taken();
  const uint32_t count = qp.receive.ring.Copy(index).value.count;
  const nic::ReceiveRequest unusable{index, 1, &kUnusable};
  if (count > qp.capacity.receive_segments) return unusable;
  const std::byte* payload = qp.receive.ring.Payload(index);
  uint16_t used = 0;
  for (uint32_t i = 0; i < count; ++i) {
    const auto entry = CopyOut<abi::ScatterEntry>(payload + i * sizeof(abi::ScatterEntry));
    if (entry.value.length == 0) continue;
    if (TranslateLocal(qp, entry, access_flag::kLocalWrite, segments[used++])) continue;
    // Only the bytes that a message reaches count, so the entries before a bad one still work.
    segments[used - 1] = kUnusable;
    break;
  }
  return {index, used, segments};
}

// Returns how many it posted.
uint32_t PostBatch(ShardState& shard, QueuePair& qp) {
  ReceiveQueue& receive = qp.receive;
  if (!receive.open) return 0;
  nic::Segment* segments = shard.receive_segments.data();
  uint32_t count = 0;
  for (; count < kBatchSize && receive.ring.HasNext(); ++count) {
    shard.receive_batch[count] = CheckNext(qp, segments);
    segments += shard.receive_batch[count].segment_count;
    receive.ring.Take();
  }
  if (count != 0) shard.nic.PostReceives(qp.link.qpn, std::span(shard.receive_batch.data(), count));
  return count;
}

void PostAll(ShardState& shard, QueuePair& qp) {
  while (PostBatch(shard, qp) != 0) {
  }
}

}  // namespace

void WantReceives(QueuePair& qp) {
  qp.receive.wanted = true;
  qp.header->receives_wanted.store(1, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

void OpenReceives(ShardState& shard, QueuePair& qp) {
  qp.receive.open = true;
  if (shard.nic.capabilities().asks_for_receives) return;
  WantReceives(qp);
  PostAll(shard, qp);
}

void OnReceiveNeeded(ShardState& shard, QueuePair& qp) {
  if (PostBatch(shard, qp) != 0) return;
  // The sender will wait. A doorbell lets it go on as soon as there is a receive.
  WantReceives(qp);
  PostBatch(shard, qp);
}

void OnReceiveDoorbell(ShardState& shard, QueuePair& qp) {
  if (IsFlushing(qp)) {
    FlushReceives(shard, qp);
  } else if (!shard.nic.capabilities().asks_for_receives) {
    PostAll(shard, qp);
  } else if (PostBatch(shard, qp) != 0) {
    qp.receive.wanted = false;
    qp.header->receives_wanted.store(0, std::memory_order_relaxed);
  }
}

}  // namespace freeflow
