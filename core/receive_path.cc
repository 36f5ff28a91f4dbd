#include "core/receive_path.h"

#include <algorithm>
#include <utility>

#include "core/doorbells.h"
#include "core/events.h"
#include "core/keys.h"
#include "core/link.h"

namespace freeflow {
namespace {

// Enough to spread the cost of asking over several messages.
constexpr uint32_t kBatchSize = 16;
static_assert(kBatchSize <= ShardState::kMaxBatch);

// Counts of untaken completions, and less time than any program needs for each.
constexpr uint32_t kFarBehind = 64;
constexpr uint32_t kMostBehind = 1000;
constexpr Duration kTimeToRepost{50};

// A bad receive is an error only once a message lands on it. So it goes to the NIC in its place in
// the queue, as a buffer that no message can use.
constexpr nic::Segment kUnusable{.address = 0, .length = INT32_MAX, .key = nic::kNoKey};

nic::ReceiveRequest CheckNext(ReceiveQueue& receive, nic::Segment* segments) {
  const uint32_t index = receive.ring.taken();
  const uint32_t count = receive.ring.Copy(index).value.count;
  if (count > receive.segments) return {index, 1, &kUnusable};
  const std::byte* payload = receive.ring.Payload(index);
  uint16_t used = 0;
  for (uint32_t i = 0; i < count; ++i) {
    const auto entry = CopyOut<abi::ScatterEntry>(payload + i * sizeof(abi::ScatterEntry));
    if (entry.value.length == 0) continue;
    if (TranslateLocal(receive.keys, entry, access_flag::kLocalWrite, segments[used++])) continue;
    // Only the bytes that a message reaches count, so the entries before a bad one still work.
    segments[used - 1] = kUnusable;
    break;
  }
  return {index, used, segments};
}

// Returns how many it posted.
uint32_t PostBatch(ShardState& shard, QueuePair& qp) {
  ReceiveQueue& receive = qp.receive;
  if (!receive.open || receive.freezes != 0) return 0;
  nic::Segment* segments = shard.receive_segments.data();
  uint32_t count = 0;
  for (; count < kBatchSize && receive.ring.HasNext(); ++count) {
    shard.receive_batch[count] = CheckNext(receive, segments);
    segments += shard.receive_batch[count].segment_count;
    receive.ring.Take();
  }
  if (count != 0) shard.nic.PostReceives(qp.link.qpn, std::span(shard.receive_batch.data(), count));
  return count;
}

uint32_t Lend(SharedReceiveQueue& srq) {
  if (srq.free_loans.empty()) {
    srq.free_loans.push_back(static_cast<uint32_t>(srq.loans.size()));
    srq.loans.emplace_back();
  }
  const uint32_t id = srq.free_loans.back();
  srq.free_loans.pop_back();
  WorkRingReader<abi::ReceiveEntry>& ring = srq.receive.ring;
  srq.loans[id] = {ring.Copy(ring.taken()).value.request_id, ring.taken()};
  ring.Take();
  return id;
}

// One at a time for a NIC that asks, so that the rest stay in order for any other user of the SRQ.
uint32_t PostBatch(ShardState& shard, SharedReceiveQueue& srq) {
  ReceiveQueue& receive = srq.receive;
  if (!receive.open || receive.freezes != 0) return 0;
  const uint32_t most = shard.nic.capabilities().asks_for_receives ? 1 : kBatchSize;
  nic::Segment* segments = shard.receive_segments.data();
  uint32_t count = 0;
  for (; count < most && receive.ring.in_flight() < srq.depth && receive.ring.HasNext(); ++count) {
    nic::ReceiveRequest& request = shard.receive_batch[count];
    request = CheckNext(receive, segments);
    request.id = Lend(srq);
    segments += request.segment_count;
  }
  if (count != 0) {
    shard.nic.PostSharedReceives(srq.physical, std::span(shard.receive_batch.data(), count));
  }
  return count;
}

// A ring that has outgrown the NIC's queue is no reason to wait.
uint32_t ReceivesAtNic(const SharedReceiveQueue& srq) {
  const WorkRingReader<abi::ReceiveEntry>& ring = srq.receive.ring;
  return ring.taken() + (ring.in_flight() < srq.depth ? 0 : ring.capacity());
}

uint32_t ReceivesAtNic(const QueuePair& qp) { return qp.receive.ring.taken(); }

template <typename Owner>
void PostAll(ShardState& shard, Owner& owner) {
  while (PostBatch(shard, owner) != 0) {
  }
  if (owner.receive.hasty_senders != 0)
    owner.receive.header->receives_at_nic.store(ReceivesAtNic(owner), std::memory_order_release);
}

template <typename Owner>
void CountHastySender(ShardState& shard, Owner& owner, bool more) {
  more ? ++owner.receive.hasty_senders : --owner.receive.hasty_senders;
  WantReceives(owner.receive, true);
  PostAll(shard, owner);
}

template <typename Owner>
void Open(ShardState& shard, Owner& owner) {
  owner.receive.open = true;
  if (shard.nic.capabilities().asks_for_receives) return;
  WantReceives(owner.receive, true);
  PostAll(shard, owner);
}

// The sender waits. A doorbell lets it go on as soon as there is a receive.
template <typename Owner>
void AwaitReceives(ShardState& shard, Owner& owner) {
  WantReceives(owner.receive, true);
  if (owner.receive.ring.HasNext()) OnReceiveDoorbell(shard, owner);
}

template <typename Owner>
void PostOrWait(ShardState& shard, QueuePair& qp, Owner& owner) {
  if (PostBatch(shard, owner) != 0) return;
  // A program that is far behind will post a receive for each completion. If each of those woke the
  // router on its core, the two would take turns of one message and it would never catch up.
  const uint32_t behind = qp.receive_cq->ring.CountUntaken();
  if (behind >= kFarBehind && !owner.receive.wanted) {
    if (!std::exchange(qp.receiver_lags, true)) shard.lagging_flows.push_back(qp.flow);
    shard.next_lag_review =
        std::min(shard.next_lag_review, shard.now + std::min(behind, kMostBehind) * kTimeToRepost);
    return;
  }
  WantReceives(owner.receive, true);
  PostBatch(shard, owner);
}

}  // namespace

void WantReceives(ReceiveQueue& receive, bool wanted) {
  receive.wanted = wanted;
  using enum abi::ReceiveNotice;
  const abi::ReceiveNotice notice = receive.hasty_senders == 0 ? kRing : kRingAndWait;
  receive.header->receive_notice.store(wanted ? notice : kNone, std::memory_order_relaxed);
  if (wanted) std::atomic_thread_fence(std::memory_order_seq_cst);
}

void OpenReceives(ShardState& shard, QueuePair& qp) {
  WantReceives(qp.receive, false);
  if (qp.srq == nullptr && !qp.IsDatagram()) Open(shard, qp);
}

void ReviewReceiveWaits(ShardState& shard, QueuePair& qp) {
  Link& link = qp.link;
  const bool hasty = !shard.nic.capabilities().asks_for_receives && link.connected_to &&
                     !link.peer_retries_for_ever && link.state != QpState::kError &&
                     !link.on_destroyed;
  if (std::exchange(link.peer_is_hasty, hasty) == hasty) return;
  qp.srq == nullptr ? CountHastySender(shard, qp, hasty) : CountHastySender(shard, *qp.srq, hasty);
}

void OnReceiveNeeded(ShardState& shard, QueuePair& qp) {
  qp.srq == nullptr ? PostOrWait(shard, qp, qp) : PostOrWait(shard, qp, *qp.srq);
}

void ReviewLaggingReceivers(ShardState& shard) {
  shard.next_lag_review = kNever;
  for (const FlowId flow : shard.lagging_flows) {
    QueuePair* qp = shard.flows[Raw(flow)];
    if (qp == nullptr || !std::exchange(qp->receiver_lags, false) ||
        qp->send.phase == SendPhase::kStopped)
      continue;
    qp->srq == nullptr ? AwaitReceives(shard, *qp) : AwaitReceives(shard, *qp->srq);
  }
  shard.lagging_flows.clear();
}

void OnReceiveDoorbell(ShardState& shard, QueuePair& qp) {
  if (IsFlushing(qp)) {
    if (qp.receive.ring.HasNext()) AskForTurn(shard, qp);
  } else if (!shard.nic.capabilities().asks_for_receives) {
    PostAll(shard, qp);
  } else if (PostBatch(shard, qp) != 0) {
    WantReceives(qp.receive, false);
  }
}

void OnReceiveDoorbell(ShardState& shard, SharedReceiveQueue& srq) {
  if (!shard.nic.capabilities().asks_for_receives) {
    PostAll(shard, srq);
  } else if (srq.receive.open && srq.receive.wanted) {
    WantReceives(srq.receive, false);
    shard.nic.PostSharedReceives(srq.physical, {});
  }
}

void Unfreeze(ShardState& shard, QueuePair& qp) {
  --qp.receive.freezes;
  WantReceives(qp.receive, qp.receive.wanted);
  if (qp.receive.wanted) OnReceiveDoorbell(shard, qp);
}

void Unfreeze(ShardState& shard, SharedReceiveQueue& srq) {
  --srq.receive.freezes;
  WantReceives(srq.receive, srq.receive.wanted);
  OnReceiveDoorbell(shard, srq);
}

bool CanServe(const ShardState& shard, const SharedReceiveQueue& srq, QpType type) {
  return shard.nic.capabilities().asks_for_receives ||
         !(type == QpType::kUd ? srq.receive.open : srq.served_datagrams);
}

void Serve(ShardState& shard, SharedReceiveQueue& srq, QpType type) {
  if (type == QpType::kUd) {
    srq.served_datagrams = true;
  } else {
    Open(shard, srq);
  }
}

uint32_t TakeReceive(QueuePair& qp) {
  if (qp.srq != nullptr) return Lend(*qp.srq);
  qp.receive.ring.Take();
  return qp.receive.ring.taken() - 1;
}

uint64_t RetireSharedReceive(ShardState& shard, SharedReceiveQueue& srq, uint32_t id) {
  WorkRingReader<abi::ReceiveEntry>& ring = srq.receive.ring;
  const uint64_t request_id = srq.loans[id].request_id;
  srq.loans[id].index.reset();
  srq.free_loans.push_back(id);
  ring.RetireUpTo(ring.retired() + 1);
  if (srq.limit != 0 && !ring.IsWritten(ring.retired() + srq.limit - 1)) {
    srq.limit = 0;
    RaiseAsyncEvent(shard, srq, AsyncEvent::kSrqLimitReached);
  }
  if (ring.capacity() > srq.depth) PostAll(shard, srq);
  return request_id;
}

}  // namespace freeflow
