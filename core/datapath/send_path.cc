#include "core/datapath/send_path.h"

#include <algorithm>
#include <span>
#include <utility>

#include "core/datapath/windows.h"

namespace freeflow {
namespace {

using std::chrono::milliseconds;

// Completions reach programs between two runs of turns, so a run is short.
constexpr int kTurnsPerPoll = 8;
constexpr Work kWorkPerPoll{.bytes = uint64_t{256} * 1024, .requests = 32};
// Each flushed request has a completion, and can wait that long for a line that its program holds.
constexpr float kExtraNsPerFlush = 300;
// Of the QP whose turn is next.
constexpr uint32_t kEntriesPrefetched = 5;
// For this long after a turn of high priority, a run is one chunk at most.
constexpr Duration kUrgentTime = milliseconds(100);
// With this much under way to another node, a QP counts as sending bulk.
constexpr uint64_t kBulkBytes = uint64_t{1} << 20;

// A QP's retry time may be microseconds, but routers need longer than that to agree, and longer
// still when each must wait for its NIC.
constexpr Duration kLeastWaitForSilentPeer = milliseconds(50);
constexpr Duration kLeastWaitForKnownPeer = milliseconds(2000);
constexpr Duration kLocateInterval = milliseconds(20);

Time GiveUpTime(const QueuePair& qp) {
  if (qp.creation.type == QpType::kRc && qp.attributes.timeout == 0) return kNever;
  const Duration retry_time = AckTimeout(qp.attributes.timeout) * (qp.attributes.retry_count + 1);
  const Duration least = qp.link.peer ? kLeastWaitForKnownPeer : kLeastWaitForSilentPeer;
  return std::max(qp.send.waiting_since + std::max(retry_time, least), qp.link.pause.wait_until);
}

Aggregate* FindCapped(const QueuePair& qp) {
  return qp.send.aggregates && qp.send.aggregates->is_paced ? CapPacer::FindCapped(qp) : nullptr;
}

bool WindowChangeIsNext(const SendQueue& send) {
  return send.ring.HasNext() && ChangesWindow(send.ring.Copy(send.ring.taken()).value.opcode);
}

}  // namespace

SendPath::SendPath(Runtime& runtime, Registry& registry, TrafficCounters& traffic,
                   TenantRates& rates, SendPoller& poller, Doorbells& doorbells,
                   CompletionWriter& completions, DatagramPath& datagrams,
                   ConnectionControl& control, RkeyCache& rkeys, shares::Aggregates& aggregates,
                   CapPacer& caps)
    : runtime_(runtime),
      registry_(registry),
      traffic_(traffic),
      rates_(rates),
      poller_(poller),
      doorbells_(doorbells),
      completions_(completions),
      datagrams_(datagrams),
      control_(control),
      aggregates_(aggregates),
      caps_(caps),
      batch_(runtime, rkeys) {}

void SendPath::SetTimer(QueuePair& qp, Time at) {
  timers_.Remove(std::exchange(qp.send.timer, at), qp.flow);
  timers_.Add(at, qp.flow);
}

void SendPath::WaitForPeer(QueuePair& qp) {
  if (qp.context->IsHeld()) return;
  if (qp.send.waiting_since == kNever) qp.send.waiting_since = runtime_.now();
  const Time locate_at = qp.link.peer_node ? kNever : runtime_.now() + kLocateInterval;
  SetTimer(qp, std::min(GiveUpTime(qp), locate_at));
}

[[gnu::always_inline]] inline void SendPath::CountOnAggregate(const QueuePair& qp,
                                                              Aggregate& aggregate,
                                                              uint64_t bytes) {
  if (aggregate.cap.limits()) aggregate.cap.Spend(bytes, runtime_.now(), aggregates_.interval());
  aggregates_.OnPosted(qp, aggregate, bytes);
}

// Posts the first `count` requests of the batch.
void SendPath::PostBatch(QueuePair& qp, SendQueue::Batch batch, uint32_t count) {
  SendQueue& send = qp.send;
  Context& context = *qp.context;
  // The shard must learn when a batch is done, whether or not the program asked to.
  const std::span<nic::SendRequest> requests = batch_.First(count);
  requests.back().flags |= send_flag::kSignalled;
  context.nic().PostSends(qp.link.qpn, requests);

  const uint32_t bytes = batch.bytes;
  const uint32_t fetched_bytes = batch.fetched_bytes;
  send.bytes_in_flight += bytes;
  context.container->bytes_in_flight[Raw(context.rail->id)] += bytes;
  if (bytes != fetched_bytes) CountOnAggregate(qp, send.aggregates->written, bytes - fetched_bytes);
  if (fetched_bytes != 0) CountOnAggregate(qp, send.aggregates->read, fetched_bytes);
  batch.posted_at = runtime_.now();
  batch.kib_in_flight = send.bytes_in_flight / 1024;
  // A window can be bound before the QP has a peer, and so an aggregate.
  if (bytes != 0)
    batch.delivered_before = static_cast<uint32_t>(
        (fetched_bytes == 0 ? send.aggregates->written : send.aggregates->read).delivered_bytes);
  if (send.batch_count == SendQueue::kMaxBatches) {
    batch.bytes += send.LastBatch().bytes;
    batch.fetched_bytes += send.LastBatch().fetched_bytes;
  } else {
    ++send.batch_count;
  }
  send.LastBatch() = batch;
  if (has_gates_) gates_.OnPosted(qp, bytes - fetched_bytes, fetched_bytes, IsUrgent());
  if (send.waiting_since != kNever) StopWaiting(qp);
  if (send.bytes_in_flight >= kBulkBytes && qp.link.peer_node != runtime_.node())
    context.last_bulk_send = runtime_.now();
}

[[gnu::always_inline]] inline void SendPath::ForgetFirstBatch(QueuePair& qp) {
  SendQueue& send = qp.send;
  const SendQueue::Batch& batch = send.batches[send.first_batch];
  if (has_gates_) window_.OnDone(send, batch);
  send.bytes_in_flight -= batch.bytes;
  Rail& rail = *qp.context->rail;
  qp.context->container->bytes_in_flight[Raw(rail.id)] -= batch.bytes;
  if (const uint32_t written = batch.bytes - batch.fetched_bytes) {
    rail.delivered_bytes += written;
    aggregates_.OnDelivered(send.aggregates->written, written, batch);
  }
  if (batch.fetched_bytes != 0)
    aggregates_.OnDelivered(send.aggregates->read, batch.fetched_bytes, batch);
  if (has_gates_) gates_.OnDone(qp, batch);
  send.first_batch = (send.first_batch + 1) % SendQueue::kMaxBatches;
  --send.batch_count;
}

bool SendPath::CanPostChunk(const QueuePair& qp) const {
  return qp.attributes.state != QpState::kError && qp.attributes.state != QpState::kReset &&
         !qp.context->closing && window_.HasRoom(qp);
}

// Only its window keeps the QP from posting.
void SendPath::AwaitWindow(QueuePair& qp) {
  const Time at =
      qp.send.batch_count != 0 && window_.HasPlace(qp.send) ? window_.OpensAt(qp) : kNever;
  if (at <= runtime_.now() || at >= qp.send.window_timer) return;
  window_timers_.Remove(std::exchange(qp.send.window_timer, at), qp.flow);
  window_timers_.Add(at, qp.flow);
}

// A program may wait for a bind before it lets its peer connect.
[[gnu::noinline]] bool SendPath::CanBindUnconnected(const QueuePair& qp) const {
  return qp.attributes.state == QpState::kReadyToSend && !qp.link.busy && !qp.context->closing &&
         !qp.context->IsHeld() && qp.link.pause.stage == Pause::Stage::kNone &&
         runtime_.capabilities().binds_unconnected && WindowChangeIsNext(qp.send);
}

[[gnu::always_inline]] inline bool SendPath::CanPost(const QueuePair& qp) const {
  if (qp.send.segmenting) return CanPostChunk(qp);
  return (qp.send.open || CanBindUnconnected(qp)) && qp.send.failure == Status::kSuccess &&
         !qp.keys.awaited && !qp.send.window_change && window_.HasRoom(qp) &&
         (!qp.IsDatagram() || (qp.context->nic().HasRoomForDatagrams() && !IsGathering(qp)));
}

[[gnu::noinline]] Work SendPath::SendChunk(QueuePair& qp, uint64_t chunk_bytes) {
  SendQueue& send = qp.send;
  if (send.batch_count == SendQueue::kMaxBatches) return {};
  const nic::SendRequest& message = send.segmented->request;
  const Work work = batch_.TakeNextChunk(send, chunk_bytes);
  const auto bytes = static_cast<uint32_t>(work.bytes);
  const uint32_t fetched_bytes = message.opcode == Opcode::kRead ? bytes : 0;
  traffic_.CountSends(qp, work, fetched_bytes);
  PostBatch(qp,
            {.end = send.ring.taken(),
             .bytes = bytes,
             .is_chunk = true,
             .message_bytes = send.segmenting ? 0 : message.length,
             .fetched_bytes = fetched_bytes},
            1);
  return work;
}

// With many busy QPs, each has left the cache by its next turn. So the next one is fetched while
// the NIC works for this one.
[[gnu::always_inline]] inline Work SendPath::SendConnected(QueuePair& qp, Work allowance) {
  uint64_t chunk_bytes = ChunkBytes(allowance.bytes);
  // Only a turn's last request is signalled, so a long one would hold back the others' completions.
  allowance.bytes = std::min(allowance.bytes, SendWindow::kFullTurnBytes);
  if (qp.send.aggregates && qp.send.aggregates->is_paced) [[unlikely]] {
    chunk_bytes = std::min(chunk_bytes, caps_.AllowedBytes(qp));
    if (chunk_bytes == 0) return {};
    allowance.bytes = std::min(allowance.bytes, chunk_bytes);
  }
  const QueuePair& next = *registry_.QpOf(runtime_.scheduler().GuessNext(qp.flow));
  if (&next != &qp) {
    for (size_t at = 0; at < sizeof next - sizeof next.link; at += abi::kCacheLine) {
      __builtin_prefetch(reinterpret_cast<const std::byte*>(&next) + at);
    }
  }
  const Work work = qp.send.segmenting ? Work{} : batch_.TakeBatch(qp, allowance, chunk_bytes);
  if (&next != &qp) {
    next.send.ring.Prefetch(kEntriesPrefetched);
  } else if (work.requests == allowance.requests) {
    // The program is well ahead, so these are likely written and it will not miss their lines.
    qp.send.ring.Prefetch(work.requests);
  }
  if (qp.send.segmenting) return SendChunk(qp, chunk_bytes);
  if (work.requests == 0) return work;
  const auto fetched_bytes = static_cast<uint32_t>(batch_.TakeFetchedBytes());
  traffic_.CountSends(qp, work, fetched_bytes);
  PostBatch(qp,
            {.end = qp.send.ring.taken(),
             .bytes = static_cast<uint32_t>(work.bytes),
             .fetched_bytes = fetched_bytes},
            work.requests);
  return work;
}

// A failed QP's requests cost the router as much as any, so they too wait for turns.
[[gnu::noinline]] uint32_t SendPath::FlushSome(QueuePair& qp, const Work& allowance) {
  const uint32_t receives = completions_.FlushReceives(qp, allowance.requests);
  return receives + completions_.FlushSends(qp, allowance.requests);
}

// A UC QP has waited for its peer in vain. On a wire these messages would be lost, unnoticed.
void SendPath::DropSends(QueuePair& qp) {
  SendQueue& send = qp.send;
  send.failure = Status::kSuccess;
  for (uint32_t i = 0; i < send.ring.capacity() && send.ring.HasNext() &&
                       !WindowChangeIsNext(send) && qp.attributes.state == QpState::kReadyToSend;
       ++i) {
    completions_.CompleteNextSend(qp, Status::kSuccess);
  }
  poller_.Unblock(qp);
}

// Settles what a QP that cannot post waits for.
void SendPath::Block(QueuePair& qp) {
  SendQueue& send = qp.send;
  send.phase = SendPhase::kBlocked;
  // The peer is there again, even if the NIC has no room yet.
  if (send.waiting_since != kNever && send.open && !qp.keys.awaited) StopWaiting(qp);
  if (Aggregate* capped = FindCapped(qp); capped != nullptr && CanPost(qp))
    return caps_.Wait(qp, *capped);
  if (has_gates_) AwaitWindow(qp);
  if (qp.attributes.state != QpState::kReadyToSend || send.segmenting) return;
  if (send.failure != Status::kSuccess) {
    if (send.ring.in_flight() != 0) return;
    if (send.failure == Status::kRetryExceeded && qp.creation.type == QpType::kUc &&
        !WindowChangeIsNext(send)) {
      DropSends(qp);
    } else {
      completions_.CompleteNextSend(qp, send.failure);
    }
  } else if (send.window_change || IsGathering(qp)) {
    return;
  } else if (qp.IsDatagram() && !qp.context->nic().HasRoomForDatagrams()) {
    if (!std::exchange(send.awaits_datagram_room, true)) awaiting_datagram_room_.push_back(qp.flow);
  } else if ((!send.open || qp.keys.awaited) && send.ring.HasNext()) {
    WaitForPeer(qp);
  } else if (window_.HasRoom(qp)) {
    poller_.AwaitSends(qp);
  }
}

[[gnu::always_inline]] inline Work SendPath::TakeTurn(QueuePair& qp, const Work& allowance) {
  SendQueue& send = qp.send;
  Container& container = *qp.context->container;
  Tenant& tenant = *container.tenant;
  doorbells_.NoteActivity(*qp.context);
  container.waits.Add(runtime_.now() - std::exchange(send.phase_since, runtime_.now()));
  if (container.grant.terms.priority == nic::Priority::kHigh ||
      tenant.grant.terms.priority == nic::Priority::kHigh)
    urgent_until_ = runtime_.now() + kUrgentTime;

  Work work;
  bool blocked = !CanPost(qp);
  bool more = false;
  if (!blocked) {
    work = qp.IsDatagram() ? datagrams_.SendDatagrams(qp, allowance) : SendConnected(qp, allowance);
    const Aggregate* capped = FindCapped(qp);
    blocked = !CanPost(qp) || (capped != nullptr && !caps_.IsOpen(*capped));
    more = !blocked && (send.segmenting || send.ring.HasNext());
  }
  if (blocked && IsFlushing(qp)) {
    const uint32_t flushed = FlushSome(qp, allowance);
    work.requests += flushed;
    work.extra_ns = kExtraNsPerFlush * static_cast<float>(flushed);
    blocked = false;
    more = send.ring.HasNext() || qp.receive.ring.HasNext();
  }
  if (runtime_.nic_copies()) {
    work.extra_ns +=
        static_cast<float>(static_cast<int64_t>(work.bytes)) * container.copy_price.ns_per_byte();
  }
  runtime_.scheduler().EndTurn(qp.flow, work, more, runtime_.now());
  if (tenant.grant.terms.limit != Limit{}) rates_.CountAgainstLimit(tenant, work);
  if (blocked) {
    Block(qp);
  } else if (!more) {
    poller_.AwaitSends(qp);
  }
  return work;
}

[[gnu::noinline]] void SendPath::LearnFromTimedTurn() {
  const TimedTurn turn = *std::exchange(timed_turn_, std::nullopt);
  if (registry_.QpOf(turn.flow) == nullptr) return;
  CopyPrice& price = registry_.QpOf(turn.flow)->context->container->copy_price;
  const float sample =
      static_cast<float>((runtime_.now() - turn.began).count()) / static_cast<float>(turn.bytes);
  price.OnSample(sample, usual_ns_per_byte_);
}

RunOfTurns SendPath::RunTurns() {
  if (timed_turn_) LearnFromTimedTurn();
  const abi::DoorbellPage* last_sender = nullptr;
  const bool urgent = IsUrgent();
  const uint64_t most_bytes = urgent ? nic::kChunkBytes : kWorkPerPoll.bytes;
  Work total;
  for (int i = 0; i < kTurnsPerPoll && total.bytes < most_bytes &&
                  total.requests < kWorkPerPoll.requests && gates_.BlockedUntil() <= runtime_.now();
       ++i) {
    const std::optional<Turn> turn = runtime_.scheduler().BeginTurn(runtime_.now());
    if (!turn) break;
    runtime_.NoteWork();
    QueuePair& qp = *registry_.QpOf(turn->flow);
    Work allowance{std::min(turn->allowance.bytes, most_bytes), turn->allowance.requests};
    if (has_gates_ && gates_.IsContested(qp)) {
      if (!gates_.Admit(qp, urgent)) continue;
    } else if (!runtime_.nic_copies()) {
      allowance.bytes = window_.TurnBytes(qp, allowance.bytes);
    }
    const Work work = TakeTurn(qp, allowance);
    if (work.requests != 0) last_sender = qp.context->page;
    if (work.bytes >= nic::kChunkBytes && total.bytes == 0 && runtime_.nic_copies()) {
      timed_turn_ = {turn->flow, work.bytes, runtime_.now()};
    } else if (work.bytes != 0) {
      timed_turn_.reset();
    }
    total.bytes += work.bytes;
    total.requests += work.requests;
  }
  return {last_sender, total};
}

Time SendPath::NextTurnAt() const {
  return std::max(runtime_.scheduler().NextTurnAt(runtime_.now()), gates_.BlockedUntil());
}

void SendPath::OnSendsDone(QueuePair& qp, uint32_t end) {
  SendQueue& send = qp.send;
  if (send.window_change && send.window_change->index + 1 == end) FinishWindowChange(qp);
  if (send.batch_count == 0 || send.batches[send.first_batch].end != end) return;
  ForgetFirstBatch(qp);
  poller_.Unblock(qp);
  // Draining, and connecting to a peer's new end, both wait for an empty queue.
  if (!send.open && send.batch_count == 0) control_.Reconcile(qp);
}

void SendPath::StopWaiting(QueuePair& qp) {
  qp.send.waiting_since = kNever;
  SetTimer(qp, kNever);
}

void SendPath::AbandonSends(QueuePair& qp) {
  AbandonWindowChange(qp);
  while (qp.send.batch_count != 0) ForgetFirstBatch(qp);
  window_timers_.Remove(std::exchange(qp.send.window_timer, kNever), qp.flow);
  qp.send.segmenting = false;
  if (qp.relayed) qp.relayed->send.reset();
  qp.send.failure = Status::kSuccess;
  StopWaiting(qp);
}

void SendPath::ReviewDatagramRoom() {
  std::erase_if(awaiting_datagram_room_, [this](FlowId flow) {
    QueuePair* qp = registry_.QpOf(flow);
    if (qp == nullptr) return true;
    if (!qp->context->nic().HasRoomForDatagrams()) return false;
    qp->send.awaits_datagram_room = false;
    poller_.Unblock(*qp);
    return true;
  });
}

// Fails a send that has waited for its peer longer than the QP's retry time.
void SendPath::OnTimer(QueuePair& qp) {
  if (runtime_.now() >= GiveUpTime(qp)) {
    qp.send.failure = Status::kRetryExceeded;
    StopWaiting(qp);
  } else {
    SetTimer(qp, kNever);
    if (!qp.link.peer_node) control_.OfferLink(qp);
  }
  poller_.Unblock(qp);
}

}  // namespace freeflow
