#include "core/send_path.h"

#include <algorithm>
#include <utility>

#include "core/completion_path.h"
#include "core/cutting.h"
#include "core/datagram_path.h"
#include "core/doorbells.h"
#include "core/keys.h"
#include "core/link.h"
#include "core/relayed_datagrams.h"
#include "core/send_check.h"
#include "core/shared_limit.h"
#include "core/tally.h"
#include "core/window_path.h"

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
// For this long after a turn of high priority, a run is one piece at most.
constexpr Duration kHurryTime = milliseconds(100);
// A QP with this much at the NIC posts no more, so that others get their turn there too. It may
// have two batches all the same, or the line would idle for a round trip after each huge message.
constexpr uint64_t kMaxBytesInFlight = uint64_t{2} << 20;

// A QP's retry time may be microseconds, but routers need longer than that to agree, and longer
// still when each must wait for its NIC.
constexpr Duration kLeastWaitForSilentPeer = milliseconds(50);
constexpr Duration kLeastWaitForKnownPeer = milliseconds(2000);
constexpr Duration kLocateInterval = milliseconds(20);

void SetTimer(ShardState& shard, QueuePair& qp, Time at) {
  if (qp.send.timer != kNever) shard.send_timers.erase({qp.send.timer, qp.flow});
  qp.send.timer = at;
  if (at != kNever) shard.send_timers.emplace(at, qp.flow);
}

Time GiveUpTime(const QueuePair& qp) {
  if (qp.creation.type == QpType::kRc && qp.attributes.timeout == 0) return kNever;
  const Duration retry_time = AckTimeout(qp.attributes.timeout) * (qp.attributes.retry_count + 1);
  const Duration least = qp.link.peer ? kLeastWaitForKnownPeer : kLeastWaitForSilentPeer;
  return std::max(qp.send.waiting_since + std::max(retry_time, least), qp.link.pause.patient_until);
}

void WaitForPeer(ShardState& shard, QueuePair& qp) {
  if (qp.context->IsHeld()) return;
  if (qp.send.waiting_since == kNever) qp.send.waiting_since = shard.now;
  const Time locate_at = qp.link.peer_node ? kNever : shard.now + kLocateInterval;
  SetTimer(shard, qp, std::min(GiveUpTime(qp), locate_at));
}

Work TakeBatch(ShardState& shard, QueuePair& qp, const Work& allowance) {
  SendQueue& send = qp.send;
  const uint32_t most =
      std::min({allowance.requests, ShardState::kMaxBatch, send.depth - send.ring.in_flight()});
  nic::Segment* segments = shard.send_segments.data();
  Work work;
  for (;;) {
    segments = TakePlainSends(shard, qp, {allowance.bytes, most}, work, segments);
    if (work.requests == most || work.bytes >= allowance.bytes || !send.ring.HasNext()) break;
    nic::SendRequest& request = shard.send_batch[work.requests];
    const Unchecked<abi::SendEntry> entry = send.ring.Copy(send.ring.taken());
    if (!send.open && !ChangesWindow(entry.value.opcode)) break;
    send.failure = CheckLocalSide(shard, qp, entry, request, segments);
    if (send.failure != Status::kSuccess) break;
    if (NeedsRemoteKey(request) &&
        !TranslateRemote(shard, qp, entry.value.remote_key, request.remote_key)) {
      break;
    }
    if (request.flags & send_flag::kFence) send.last_fenced = request.id;
    if (request.length > PieceBytes(allowance) && CanCut(shard, qp, request)) {
      if (work.requests != 0) break;
      send.ring.Take();
      send.messages += ConsumesReceive(request.opcode);
      BeginCut(send, request);
      break;
    }
    send.ring.Take();
    if (ConsumesReceive(request.opcode)) CountMessage(shard, qp, &request);
    if (request.opcode == Opcode::kRead) shard.fetched_bytes += request.length;
    segments += request.segment_count;
    work.bytes += request.length;
    ++work.requests;
    if (send.window_change) break;
  }
  return work;
}

// Posts the first `count` requests of the shard's batch.
void PostBatch(ShardState& shard, QueuePair& qp, const SendQueue::Batch& batch, uint32_t count) {
  SendQueue& send = qp.send;
  // The shard must learn when a batch is done, whether or not the program asked to.
  shard.send_batch[count - 1].flags |= send_flag::kSignalled;
  send.batches[(send.first_batch + send.batch_count++) % SendQueue::kMaxBatches] = batch;
  send.bytes_in_flight += batch.bytes;
  shard.backlog.OnPosted(batch.bytes, shard.now, shard.hurried());
  if (send.waiting_since != kNever) StopWaiting(shard, qp);
  if (send.bytes_in_flight >= kMaxBytesInFlight / 2 && qp.link.peer_node != shard.node)
    qp.context->last_bulk_send = shard.now;

  shard.nic.PostSends(qp.link.qpn, std::span(shard.send_batch.data(), count));
}

void ForgetFirstBatch(ShardState& shard, SendQueue& send) {
  const uint32_t bytes = send.batches[send.first_batch].bytes;
  send.bytes_in_flight -= bytes;
  shard.backlog.OnDone(bytes);
  send.first_batch = (send.first_batch + 1) % SendQueue::kMaxBatches;
  --send.batch_count;
}

bool NicHasRoom(const SendQueue& send) {
  return (send.ring.in_flight() < send.depth || send.cutting) &&
         send.batch_count < SendQueue::kMaxBatches &&
         (send.bytes_in_flight < kMaxBytesInFlight || send.batch_count == 1);
}

bool WindowChangeIsNext(const SendQueue& send) {
  return send.ring.HasNext() && ChangesWindow(send.ring.Copy(send.ring.taken()).value.opcode);
}

// A program may wait for a bind before it lets its peer connect.
[[gnu::noinline]] bool CanBindUnconnected(const ShardState& shard, const QueuePair& qp) {
  return qp.attributes.state == QpState::kReadyToSend && !qp.link.busy && !qp.context->closing &&
         !qp.context->IsHeld() && qp.link.pause.stage == Pause::Stage::kNone &&
         shard.nic.capabilities().binds_unconnected && WindowChangeIsNext(qp.send);
}

bool CanPostPiece(const QueuePair& qp) {
  return qp.attributes.state != QpState::kError && qp.attributes.state != QpState::kReset &&
         !qp.context->closing && NicHasRoom(qp.send);
}

bool CanPost(const ShardState& shard, const QueuePair& qp) {
  if (qp.send.cutting) return CanPostPiece(qp);
  return (qp.send.open || CanBindUnconnected(shard, qp)) && qp.send.failure == Status::kSuccess &&
         !qp.keys.awaited && !qp.send.window_change && NicHasRoom(qp.send) &&
         (!qp.IsDatagram() || (shard.nic.HasRoomForDatagrams() && !IsGathering(qp)));
}

[[gnu::noinline]] Work SendPiece(ShardState& shard, QueuePair& qp, const Work& allowance) {
  SendQueue& send = qp.send;
  const nic::SendRequest& message = send.cut->request;
  const Work work = TakePiece(shard, send, allowance);
  CountSends(shard, qp, work, message.opcode == Opcode::kRead ? work.bytes : 0);
  PostBatch(shard, qp,
            {.end = send.ring.taken(),
             .bytes = static_cast<uint32_t>(work.bytes),
             .is_piece = true,
             .message_bytes = send.cutting ? 0 : message.length},
            1);
  return work;
}

// With many busy QPs, each has left the cache by its next turn. So the next one is fetched while
// the NIC works for this one.
Work SendConnected(ShardState& shard, QueuePair& qp, const Work& allowance) {
  const QueuePair& next = *shard.flows[Raw(shard.policy.GuessNext(qp.flow))];
  if (&next != &qp) {
    for (size_t at = 0; at < sizeof next - sizeof next.link; at += abi::kCacheLine) {
      __builtin_prefetch(reinterpret_cast<const std::byte*>(&next) + at);
    }
  }
  const Work work = qp.send.cutting ? Work{} : TakeBatch(shard, qp, allowance);
  if (&next != &qp) {
    next.send.ring.Prefetch(kEntriesPrefetched);
  } else if (work.requests == allowance.requests) {
    // The program is well ahead, so these are likely written and it will not miss their lines.
    qp.send.ring.Prefetch(work.requests);
  }
  if (qp.send.cutting) return SendPiece(shard, qp, allowance);
  if (work.requests == 0) return work;
  CountSends(shard, qp, work, std::exchange(shard.fetched_bytes, 0));
  PostBatch(shard, qp, {qp.send.ring.taken(), static_cast<uint32_t>(work.bytes)}, work.requests);
  return work;
}

// A failed QP's requests cost the router as much as any, so they too wait for turns.
[[gnu::noinline]] uint32_t FlushSome(ShardState& shard, QueuePair& qp, const Work& allowance) {
  const uint32_t receives = FlushReceives(shard, qp, allowance.requests);
  return receives + FlushSends(shard, qp, allowance.requests);
}

// A UC QP has waited for its peer in vain. On a wire these messages would be lost, unnoticed.
void DropSends(ShardState& shard, QueuePair& qp) {
  SendQueue& send = qp.send;
  send.failure = Status::kSuccess;
  for (uint32_t i = 0; i < send.ring.capacity() && send.ring.HasNext() &&
                       !WindowChangeIsNext(send) && qp.attributes.state == QpState::kReadyToSend;
       ++i) {
    CompleteNextSend(shard, qp, Status::kSuccess);
  }
  Unblock(shard, qp);
}

// Settles what a QP that cannot post waits for.
void Block(ShardState& shard, QueuePair& qp) {
  SendQueue& send = qp.send;
  send.phase = SendPhase::kBlocked;
  // The peer is there again, even if the NIC has no room yet.
  if (send.waiting_since != kNever && send.open && !qp.keys.awaited) StopWaiting(shard, qp);
  if (qp.attributes.state != QpState::kReadyToSend || send.cutting) return;
  if (send.failure != Status::kSuccess) {
    if (send.ring.in_flight() != 0) return;
    if (send.failure == Status::kRetryExceeded && qp.creation.type == QpType::kUc &&
        !WindowChangeIsNext(send)) {
      DropSends(shard, qp);
    } else {
      CompleteNextSend(shard, qp, send.failure);
    }
  } else if (send.window_change || IsGathering(qp)) {
    return;
  } else if (qp.IsDatagram() && !shard.nic.HasRoomForDatagrams()) {
    if (!std::exchange(send.awaits_datagram_room, true))
      shard.awaiting_datagram_room.push_back(qp.flow);
  } else if ((!send.open || qp.keys.awaited) && send.ring.HasNext()) {
    WaitForPeer(shard, qp);
  } else if (NicHasRoom(send)) {
    AwaitSends(shard, qp);
  }
}

Work TakeTurn(ShardState& shard, QueuePair& qp, const Work& allowance) {
  SendQueue& send = qp.send;
  Container& container = *qp.context->container;
  Tenant& tenant = *container.tenant;
  NoteActivity(shard, *qp.context);
  container.waits.Add(shard.now - std::exchange(send.phase_since, shard.now));
  if (container.grant.terms.priority == nic::Priority::kHigh ||
      tenant.grant.terms.priority == nic::Priority::kHigh)
    shard.hurried_until = shard.now + kHurryTime;

  Work work;
  bool blocked = !CanPost(shard, qp);
  bool more = false;
  if (!blocked) {
    work =
        qp.IsDatagram() ? SendDatagrams(shard, qp, allowance) : SendConnected(shard, qp, allowance);
    blocked = !CanPost(shard, qp);
    more = !blocked && (send.cutting || send.ring.HasNext());
  }
  if (blocked && IsFlushing(qp)) {
    const uint32_t flushed = FlushSome(shard, qp, allowance);
    work.requests += flushed;
    work.extra_ns = kExtraNsPerFlush * static_cast<float>(flushed);
    blocked = false;
    more = send.ring.HasNext() || qp.receive.ring.HasNext();
  }
  if (shard.copies) {
    work.extra_ns +=
        static_cast<float>(static_cast<int64_t>(work.bytes)) * container.copy_price.ns_per_byte();
  }
  shard.policy.EndTurn(qp.flow, work, more, shard.now);
  if (tenant.grant.terms.limit != Limit{}) CountAgainstLimit(shard, tenant, work);
  if (blocked) {
    Block(shard, qp);
  } else if (!more) {
    AwaitSends(shard, qp);
  }
  return work;
}

[[gnu::noinline]] void LearnFromTimedTurn(ShardState& shard) {
  const ShardState::TimedTurn turn = *std::exchange(shard.timed_turn, std::nullopt);
  if (shard.flows[Raw(turn.flow)] == nullptr) return;
  CopyPrice& price = shard.flows[Raw(turn.flow)]->context->container->copy_price;
  const float sample =
      static_cast<float>((shard.now - turn.began).count()) / static_cast<float>(turn.bytes);
  price.OnSample(sample, shard.usual_ns_per_byte);
}

}  // namespace

uint32_t SendDepth(const ShardState& shard, const abi::QpCapacity& capacity) {
  // The NIC keeps a copy of each scatter list, so wide queues get fewer places.
  const uint32_t most = capacity.send_segments <= 4 ? 128 : 32;
  return std::min(
      {capacity.sends, most, shard.nic.capabilities().max_queue_depth - SendQueue::kMaxBatches});
}

RunOfTurns RunTurns(ShardState& shard) {
  if (shard.timed_turn) LearnFromTimedTurn(shard);
  const abi::DoorbellPage* last_sender = nullptr;
  const bool hurried = shard.hurried();
  const uint64_t most_bytes = hurried ? nic::kPieceBytes : kWorkPerPoll.bytes;
  Work total;
  for (int i = 0;
       i < kTurnsPerPoll && total.bytes < most_bytes && total.requests < kWorkPerPoll.requests &&
       shard.backlog.OpensAt(hurried) <= shard.now;
       ++i) {
    const std::optional<Turn> turn = shard.policy.BeginTurn(shard.now);
    if (!turn) break;
    shard.worked = true;
    QueuePair& qp = *shard.flows[Raw(turn->flow)];
    const Work work = TakeTurn(
        shard, qp, {std::min(turn->allowance.bytes, most_bytes), turn->allowance.requests});
    if (work.requests != 0) last_sender = qp.context->page;
    if (work.bytes >= nic::kPieceBytes && total.bytes == 0 && shard.copies) {
      shard.timed_turn = {turn->flow, work.bytes, shard.now};
    } else if (work.bytes != 0) {
      shard.timed_turn.reset();
    }
    total.bytes += work.bytes;
    total.requests += work.requests;
  }
  return {last_sender, total};
}

Time NextTurnAt(const ShardState& shard) {
  return std::max(shard.policy.NextTurnAt(shard.now), shard.backlog.OpensAt(shard.hurried()));
}

void OnSendsDone(ShardState& shard, QueuePair& qp, uint32_t end) {
  SendQueue& send = qp.send;
  if (send.window_change && send.window_change->index + 1 == end) FinishWindowChange(qp);
  if (send.batch_count == 0 || send.batches[send.first_batch].end != end) return;
  ForgetFirstBatch(shard, send);
  Unblock(shard, qp);
  // Draining, and connecting to a peer's new end, both wait for an empty queue.
  if (!send.open && send.batch_count == 0) Reconcile(shard, qp);
}

void StopWaiting(ShardState& shard, QueuePair& qp) {
  qp.send.waiting_since = kNever;
  SetTimer(shard, qp, kNever);
}

void AbandonSends(ShardState& shard, QueuePair& qp) {
  AbandonWindowChange(qp);
  while (qp.send.batch_count != 0) ForgetFirstBatch(shard, qp.send);
  qp.send.cutting = false;
  if (qp.relayed) qp.relayed->send.reset();
  qp.send.failure = Status::kSuccess;
  StopWaiting(shard, qp);
}

void OnDatagramRoom(ShardState& shard) {
  for (const FlowId flow : shard.awaiting_datagram_room) {
    if (QueuePair* qp = shard.flows[Raw(flow)]) {
      qp->send.awaits_datagram_room = false;
      Unblock(shard, *qp);
    }
  }
  shard.awaiting_datagram_room.clear();
}

void RunSendTimers(ShardState& shard) {
  while (!shard.send_timers.empty() && shard.send_timers.begin()->first <= shard.now) {
    QueuePair& qp = *shard.flows[Raw(shard.send_timers.begin()->second)];
    if (shard.now >= GiveUpTime(qp)) {
      qp.send.failure = Status::kRetryExceeded;
      StopWaiting(shard, qp);
    } else {
      SetTimer(shard, qp, kNever);
      if (!qp.link.peer_node) OfferLink(shard, qp);
    }
    Unblock(shard, qp);
  }
}

}  // namespace freeflow
