#include "core/send_path.h"

#include <algorithm>

#include "core/completion_path.h"
#include "core/doorbells.h"
#include "core/keys.h"
#include "core/link.h"

namespace freeflow {
namespace {

using std::chrono::milliseconds;

// Completions reach programs between two runs of turns, so a run is short.
constexpr int kTurnsPerPoll = 8;
constexpr Work kWorkPerPoll{.bytes = uint64_t{256} * 1024, .requests = 32};
// A QP with this much at the NIC posts no more, so that others get their turn there too.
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

void StopWaiting(ShardState& shard, QueuePair& qp) {
  qp.send.waiting_since = kNever;
  SetTimer(shard, qp, kNever);
}

Time GiveUpTime(const QueuePair& qp) {
  if (qp.attributes.timeout == 0) return kNever;
  const Duration retry_time = AckTimeout(qp.attributes.timeout) * (qp.attributes.retry_count + 1);
  return qp.send.waiting_since +
         std::max(retry_time, qp.link.peer ? kLeastWaitForKnownPeer : kLeastWaitForSilentPeer);
}

void WaitForPeer(ShardState& shard, QueuePair& qp) {
  if (qp.send.waiting_since == kNever) qp.send.waiting_since = shard.now;
  const Time locate_at = qp.link.peer_node ? kNever : shard.now + kLocateInterval;
  SetTimer(shard, qp, std::min(GiveUpTime(qp), locate_at));
}

// Checks and translates the scatter list of the entry at `index`.
Status GatherSegments(QueuePair& qp, uint32_t index, uint32_t count, nic::SendRequest& request,
                      nic::Segment* segments, uint64_t max_bytes) {
  if (count > qp.capacity.send_segments) return Status::kLocalQpOperation;
  const uint32_t rights = request.opcode == Opcode::kRead ? access_flag::kLocalWrite : 0;
  const std::byte* payload = qp.send.ring.Payload(index);
  uint64_t length = 0;
  uint16_t used = 0;
  for (uint32_t i = 0; i < count; ++i) {
    const auto entry = CopyOut<abi::ScatterEntry>(payload + i * sizeof(abi::ScatterEntry));
    if (entry.value.length == 0) continue;
    if (!TranslateLocal(qp, entry, rights, segments[used++])) return Status::kLocalProtection;
    length += entry.value.length;
  }
  if (length > max_bytes) return Status::kLocalLength;
  request.segments = segments;
  request.segment_count = used;
  request.length = static_cast<uint32_t>(length);
  return Status::kSuccess;
}

// Checks the local side of the ring's next entry, and fills in that much of `request`.
Status CheckLocalSide(const ShardState& shard, QueuePair& qp,
                      const Unchecked<abi::SendEntry>& unchecked, nic::SendRequest& request,
                      nic::Segment* segments) {
  const uint32_t index = qp.send.ring.taken();
  const abi::SendEntry& entry = unchecked.value;
  if (entry.opcode > Opcode::kRead) return Status::kLocalQpOperation;
  request.id = index;
  request.opcode = entry.opcode;
  request.flags = (entry.flags & send_flag::kAll) | qp.forced_send_flags;
  request.immediate = entry.immediate;
  request.remote_address = entry.remote_address;
  request.remote_key = nic::kNoKey;

  if ((entry.flags & send_flag::kInline) == 0) {
    return GatherSegments(qp, index, entry.count, request, segments, shard.limits.message_bytes);
  }
  if (entry.opcode == Opcode::kRead || entry.count > qp.capacity.inline_bytes) {
    return Status::kLocalQpOperation;
  }
  request.segment_count = 0;
  request.length = entry.count;
  request.inline_bytes = qp.send.ring.Payload(index);
  return Status::kSuccess;
}

Work TakeBatch(ShardState& shard, QueuePair& qp, const Work& allowance) {
  SendQueue& send = qp.send;
  const uint32_t most =
      std::min({allowance.requests, ShardState::kMaxBatch, send.depth - send.ring.in_flight()});
  nic::Segment* segments = shard.send_segments.data();
  Work work;
  while (work.requests < most && work.bytes < allowance.bytes && send.ring.HasNext()) {
    nic::SendRequest& request = shard.send_batch[work.requests];
    const Unchecked<abi::SendEntry> entry = send.ring.Copy(send.ring.taken());
    send.failure = CheckLocalSide(shard, qp, entry, request, segments);
    if (send.failure != Status::kSuccess) break;
    if (!IsSend(request.opcode) && request.length != 0 &&
        !TranslateRemote(shard, qp, entry.value.remote_key, request.remote_key)) {
      break;
    }
    send.ring.Take();
    segments += request.segment_count;
    work.bytes += request.length;
    ++work.requests;
  }
  return work;
}

void PostBatch(ShardState& shard, QueuePair& qp, const Work& work) {
  SendQueue& send = qp.send;
  // The shard must learn when a batch is done, whether or not the program asked to.
  shard.send_batch[work.requests - 1].flags |= send_flag::kSignalled;
  send.batches[(send.first_batch + send.batch_count++) % SendQueue::kMaxBatches] = {
      send.ring.taken(), work.bytes};
  send.bytes_in_flight += work.bytes;
  if (send.waiting_since != kNever) StopWaiting(shard, qp);

  Traffic& traffic = qp.context->container->traffic;
  traffic.requests += work.requests;
  traffic.bytes += work.bytes;
  shard.nic.PostSends(qp.link.qpn, std::span(shard.send_batch.data(), work.requests));
}

bool NicHasRoom(const SendQueue& send) {
  return send.ring.in_flight() < send.depth && send.batch_count < SendQueue::kMaxBatches &&
         send.bytes_in_flight < kMaxBytesInFlight;
}

bool CanPost(const QueuePair& qp) {
  return qp.send.open && qp.send.failure == Status::kSuccess && !qp.keys.awaited &&
         NicHasRoom(qp.send);
}

// Settles what a QP that cannot post waits for.
void Block(ShardState& shard, QueuePair& qp) {
  SendQueue& send = qp.send;
  if (IsFlushing(qp)) {
    FlushSends(shard, qp);
    AwaitSends(shard, qp);
    return;
  }
  send.phase = SendPhase::kBlocked;
  if (qp.attributes.state != QpState::kReadyToSend) return;
  if (send.failure != Status::kSuccess) {
    if (send.ring.in_flight() == 0) FailNextSend(shard, qp, send.failure);
  } else if ((!send.open || qp.keys.awaited) && send.ring.HasNext()) {
    WaitForPeer(shard, qp);
  } else if (NicHasRoom(send)) {
    AwaitSends(shard, qp);
  }
}

}  // namespace

uint32_t SendDepth(const ShardState& shard, const abi::QpCapacity& capacity) {
  // The NIC keeps a copy of each scatter list, so wide queues get fewer places.
  const uint32_t most = capacity.send_segments <= 4 ? 128 : 32;
  return std::min({capacity.sends, most, shard.nic.capabilities().max_queue_depth});
}

const abi::DoorbellPage* RunTurns(ShardState& shard) {
  const abi::DoorbellPage* last_sender = nullptr;
  Work total;
  for (int i = 0; i < kTurnsPerPoll && total.bytes < kWorkPerPoll.bytes &&
                  total.requests < kWorkPerPoll.requests;
       ++i) {
    const std::optional<Turn> turn = shard.policy.BeginTurn(shard.now);
    if (!turn) break;
    shard.worked = true;
    QueuePair& qp = *shard.flows[Raw(turn->flow)];
    NoteActivity(shard, *qp.context);

    const Work work = CanPost(qp) ? TakeBatch(shard, qp, turn->allowance) : Work{};
    if (work.requests != 0) {
      PostBatch(shard, qp, work);
      last_sender = qp.context->page;
    }
    total.bytes += work.bytes;
    total.requests += work.requests;

    const bool can_post = CanPost(qp);
    const bool more = can_post && qp.send.ring.HasNext();
    shard.policy.EndTurn(turn->flow, work, more);
    if (!can_post) {
      Block(shard, qp);
    } else if (!more) {
      AwaitSends(shard, qp);
    }
  }
  return last_sender;
}

void OnSendsDone(ShardState& shard, QueuePair& qp, uint32_t end) {
  SendQueue& send = qp.send;
  if (send.batch_count == 0 || send.batches[send.first_batch].end != end) return;
  send.bytes_in_flight -= send.batches[send.first_batch].bytes;
  send.first_batch = (send.first_batch + 1) % SendQueue::kMaxBatches;
  --send.batch_count;
  Unblock(shard, qp);
  // Draining, and connecting to a peer's new end, both wait for an empty queue.
  if (!send.open && send.batch_count == 0) Reconcile(shard, qp);
}

void AbandonSends(ShardState& shard, QueuePair& qp) {
  qp.send.batch_count = 0;
  qp.send.bytes_in_flight = 0;
  qp.send.failure = Status::kSuccess;
  StopWaiting(shard, qp);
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
