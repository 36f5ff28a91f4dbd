#include "core/datapath/send_path.h"

#include <algorithm>
#include <span>
#include <utility>

#include "core/device/offers.h"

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
      rates_(rates),
      poller_(poller),
      doorbells_(doorbells),
      completions_(completions),
      datagrams_(datagrams),
      control_(control),
      rkeys_(rkeys),
      caps_(caps),
      posted_(runtime, registry, traffic, poller, aggregates),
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

void SendPath::PostBatch(QueuePair& qp, const SendQueue::Batch& batch, uint32_t messages) {
  posted_.Post(qp, batch_.First(batch.is_chunk ? 1 : messages), messages, batch);
  if (qp.send.waiting_since != kNever) StopWaiting(qp);
  if (qp.send.bytes_in_flight >= kBulkBytes && qp.link.peer_node != runtime_.node())
    qp.context->last_bulk_send = runtime_.now();
}

bool SendPath::CanPostChunk(const QueuePair& qp) const {
  return qp.attributes.state != QpState::kError && qp.attributes.state != QpState::kReset &&
         !qp.context->closing && posted_.window().HasRoom(qp);
}

// Only its window keeps the QP from posting.
void SendPath::AwaitWindow(QueuePair& qp) {
  const Time at = qp.send.batch_count != 0 && posted_.window().HasPlace(qp.send)
                      ? posted_.window().OpensAt(qp)
                      : kNever;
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
         !qp.keys.awaited && !qp.send.window_change && posted_.window().HasRoom(qp) &&
         (!qp.IsDatagram() || (qp.context->nic().HasRoomForDatagrams() && !IsGathering(qp)));
}

[[gnu::noinline]] Work SendPath::SendChunk(QueuePair& qp, uint64_t chunk_bytes) {
  SendQueue& send = qp.send;
  if (send.batch_count == SendQueue::kMaxBatches) return {};
  const nic::SendRequest& message = send.segmented->request;
  const Work work = batch_.TakeNextChunk(send, chunk_bytes);
  const auto bytes = static_cast<uint32_t>(work.bytes);
  const uint32_t fetched_bytes = message.opcode == Opcode::kRead ? bytes : 0;
  PostBatch(qp,
            {.end = send.ring.taken(),
             .bytes = bytes,
             .is_chunk = true,
             .message_bytes = send.segmenting ? 0 : message.length,
             .fetched_bytes = fetched_bytes},
            work.requests);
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
  poller_.Block(qp);
  // The peer is there again, even if the NIC has no room yet.
  if (send.waiting_since != kNever && send.open && !qp.keys.awaited) StopWaiting(qp);
  if (Aggregate* capped = FindCapped(qp); capped != nullptr && CanPost(qp))
    return caps_.Wait(qp, *capped);
  if (posted_.has_gates()) AwaitWindow(qp);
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
  } else if (posted_.window().HasRoom(qp)) {
    poller_.AwaitSends(qp);
  }
}

// The turn of a lent QP, whose library may have stopped at a send.
[[gnu::noinline]] void SendPath::RuleOnReferral(QueuePair& qp) {
  SendQueue& send = qp.send;
  LentQueues& lent = *qp.lent;
  runtime_.scheduler().EndTurn(qp.flow, {.requests = 1}, false, runtime_.now());
  poller_.Block(qp);
  if (lent.referral == 0 || qp.attributes.state != QpState::kReadyToSend || send.window_change ||
      !send.ring.HasNext())
    return;
  const bool can_check = send.failure == Status::kSuccess && send.open && !qp.keys.awaited;
  const nic::SendRequest* request = can_check ? batch_.CheckNext(qp) : nullptr;
  if (request == nullptr && send.failure == Status::kSuccess) return WaitForPeer(qp);
  abi::CardRuling ruling{Raw(std::exchange(send.failure, Status::kSuccess)), lent.key_epoch};
  if (request != nullptr) {
    ruling.rkey = request->rkey;
    rkeys_.OnLent(qp);
  }
  if (send.window_change) {
    qp.context->lent_binds = std::min(qp.context->lent_binds + 1, abi::CardPage::kInvalidations);
    ruling.window_region = request->window_region;
    ruling.window_type = qp.context->windows.at(send.window_change->window).creation.type;
  }
  StopWaiting(qp);
  lent.link->ruling = ruling;
  lent.link->ruled = lent.last_ruled = std::exchange(lent.referral, 0);
  AlertBorrower(qp);
}

[[gnu::always_inline]] inline Work SendPath::TakeTurn(QueuePair& qp, const Work& allowance) {
  SendQueue& send = qp.send;
  Container& container = *qp.context->container;
  Tenant& tenant = *container.tenant;
  doorbells_.NoteActivity(*qp.context);
  container.waits.Add(runtime_.now() - std::exchange(send.phase_since, runtime_.now()));
  posted_.NotePriority(container);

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
    more = send.ring.HasNext() || ProvideReceive(qp.receive);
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

void SendPath::RunTurns(RunOfTurns& run) {
  LineGates& gates = posted_.gates();
  const bool urgent = posted_.IsUrgent();
  const uint64_t most_bytes = urgent ? nic::kChunkBytes : kWorkPerPoll.bytes;
  Work& total = run.sent;
  for (int i = 0; i < kTurnsPerPoll && total.bytes < most_bytes &&
                  total.requests < kWorkPerPoll.requests && gates.BlockedUntil() <= runtime_.now();
       ++i) {
    const std::optional<Turn> turn = runtime_.scheduler().BeginTurn(runtime_.now());
    if (!turn) break;
    runtime_.NoteWork();
    QueuePair& qp = *registry_.QpOf(turn->flow);
    if (qp.lent) [[unlikely]] {
      RuleOnReferral(qp);
      continue;
    }
    Work allowance{std::min(turn->allowance.bytes, most_bytes), turn->allowance.requests};
    if (posted_.has_gates() && gates.IsContested(qp)) {
      if (!gates.Admit(qp, urgent)) continue;
    } else if (!runtime_.nic_copies()) {
      allowance.bytes = posted_.window().TurnBytes(qp, allowance.bytes);
    }
    const Work work = TakeTurn(qp, allowance);
    if (work.requests != 0) run.last_sender = qp.context->page;
    bypass_.OnTurn(qp, work);
    if (work.bytes >= nic::kChunkBytes && total.bytes == 0 && runtime_.nic_copies()) {
      timed_turn_ = {turn->flow, work.bytes, runtime_.now()};
    } else if (work.bytes != 0) {
      timed_turn_.reset();
    }
    total.bytes += work.bytes;
    total.requests += work.requests;
  }
}

Time SendPath::NextTurnOfReady() const {
  return std::max(runtime_.scheduler().NextTurnAt(runtime_.now()), posted_.gates().BlockedUntil());
}

void SendPath::StopWaiting(QueuePair& qp) {
  qp.send.waiting_since = kNever;
  SetTimer(qp, kNever);
}

void SendPath::AbandonSends(QueuePair& qp) {
  AbandonWindowChange(qp);
  while (qp.send.batch_count != 0) posted_.ForgetFirst(qp);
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
