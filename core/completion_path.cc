#include "core/completion_path.h"

#include "core/doorbells.h"
#include "core/events.h"
#include "core/link.h"
#include "core/receive_path.h"
#include "core/send_path.h"
#include "core/tally.h"
#include "core/window_path.h"

namespace freeflow {
namespace {

void Notify(ShardState& shard, QueuePair& qp, CompletionQueue& cq, bool solicited) {
  cq.overrun = false;
  if (cq.channel != nullptr && cq.ring.Disarm(solicited))
    RaiseCompletionEvent(shard, *qp.context, cq);
}

[[gnu::cold]] void Overrun(ShardState& shard, QueuePair& qp, CompletionQueue& cq) {
  if (!cq.overrun) RaiseAsyncEvent(shard, *qp.context, cq, AsyncEvent::kCqError);
  cq.overrun = true;
  FailQp(shard, qp, AsyncEvent::kQpFatal);
}

void CountFailure(Container& container, Status status) {
  ++container.failures[std::min<size_t>(Raw(status), container.failures.size() - 1)];
  container.traffic.errors += status != Status::kFlushed;
}

// `ring` has just retired the request.
template <typename Entry>
void Complete(ShardState& shard, QueuePair& qp, CompletionQueue& cq, WorkRingReader<Entry>& ring,
              uint64_t request_id, const nic::Completion& outcome, Sender source) {
  const bool failed = outcome.status != Status::kSuccess;
  if (failed) CountFailure(*qp.context->container, outcome.status);
  if (!cq.ring.HasRoom()) {
    ring.PublishRetired();
    Overrun(shard, qp, cq);
    return;
  }
  cq.ring.Write({.request_id = request_id,
                 .status = Raw(outcome.status),
                 .opcode = Raw(outcome.opcode),
                 .length = outcome.length,
                 .immediate = outcome.immediate,
                 .qpn = qp.qpn,
                 .source_qpn = source.qpn,
                 .flags = outcome.flags,
                 .source_lid = source.lid,
                 .packet_type = source.packet_type},
                qp.creation.qp, ring.retired_word(), ring.retired());
  Notify(shard, qp, cq, outcome.solicited || failed);
}

// The sends before `end` have succeeded. The NIC was not asked to report them (send_check.h), but
// the program may have asked. Each is a plain one, with one scatter entry.
[[gnu::noinline]] void CompleteUnreported(ShardState& shard, QueuePair& qp, uint32_t end) {
  WorkRingReader<abi::SendEntry>& ring = qp.send.ring;
  CompletionQueue& cq = *qp.send_cq;
  // Copies, which the stores to shared memory cannot be taken to change.
  CompletionRingWriter out = cq.ring;
  const abi::Slots slots = ring.slots();
  std::atomic<uint32_t>& retired_word = ring.retired_word();
  const uint8_t forced_flags = qp.forced_send_flags;
  const QpHandle handle = qp.creation.qp;
  const VirtualQpn qpn = qp.qpn;
  const VirtualQpn peer_qpn = qp.attributes.peer_qpn;
  uint32_t index = ring.retired();
  for (; index != end; ++index) {
    // Nothing is decided by these but what the program itself is told.
    const auto& entry = slots.At<const volatile PlainSend>(index);
    if (((entry.send.flags | forced_flags) & send_flag::kSignalled) == 0) continue;
    if (!out.HasRoom()) break;
    out.Write({.request_id = entry.send.request_id,
               .opcode = Raw(CompletionOpcodeOf(entry.send.opcode)),
               .length = entry.data.length,
               .qpn = qpn,
               .source_qpn = peer_qpn},
              handle, retired_word, index + 1);
  }
  const bool wrote = out.produced() != cq.ring.produced();
  cq.ring = out;
  ring.RetireUpTo(end);
  if (wrote) Notify(shard, qp, cq, false);
  if (index != end) Overrun(shard, qp, cq);
}

// Of a connected QP's send, from the program's own entry.
uint32_t LengthOf(const QueuePair& qp, uint32_t index, const abi::SendEntry& entry) {
  if (entry.opcode > Opcode::kRead && entry.opcode != Opcode::kSendWithInvalidate) [[unlikely]]
    return ChangesWindow(entry.opcode) ? 0 : kAtomicBytes;
  if (entry.flags & send_flag::kInline) return entry.count;
  const auto* list =
      reinterpret_cast<const volatile abi::ScatterEntry*>(qp.send.ring.Payload(index));
  if (entry.count == 1) return list->length;
  uint32_t length = 0;
  for (uint32_t i = 0; i < std::min<uint32_t>(entry.count, qp.capacity.send_segments); ++i)
    length += list[i].length;
  return length;
}

// The entry is read again here, to spare the router a copy of every request. A program that has
// changed it since confuses only itself.
void CompleteSend(ShardState& shard, QueuePair& qp, nic::Completion outcome) {
  WorkRingReader<abi::SendEntry>& ring = qp.send.ring;
  const abi::SendEntry entry = ring.Copy(outcome.id).value;
  if (outcome.status == Status::kSuccess && outcome.length == 0 && !qp.IsDatagram())
    outcome.length = LengthOf(qp, outcome.id, entry);
  ring.RetireUpTo(outcome.id + 1);
  if (outcome.status == Status::kSuccess &&
      ((entry.flags | qp.forced_send_flags) & send_flag::kSignalled) == 0) {
    ring.PublishRetired();
    return;
  }
  outcome.opcode = CompletionOpcodeOf(entry.opcode);
  Complete(shard, qp, *qp.send_cq, ring, entry.request_id, outcome, {qp.attributes.peer_qpn});
}

void CompleteOwnReceive(ShardState& shard, QueuePair& qp, const nic::Completion& outcome,
                        Sender source) {
  WorkRingReader<abi::ReceiveEntry>& ring = qp.receive.ring;
  const uint64_t request_id = ring.Copy(outcome.id).value.request_id;
  ring.RetireUpTo(outcome.id + 1);
  Complete(shard, qp, *qp.receive_cq, ring, request_id, outcome, source);
}

// At most one ring's worth, since the program can refill it meanwhile.
template <typename Entry, typename CompleteOne>
uint32_t Flush(WorkRingReader<Entry>& ring, uint32_t most, CompleteOne complete) {
  ring.Rewind();
  uint32_t count = 0;
  for (; count < std::min(most, ring.capacity()) && ring.HasNext(); ++count)
    complete(ring.retired());
  return count;
}

// Makes the completions of a message's pieces look like one. False if this one is not it.
[[gnu::noinline]] bool JoinPieces(ShardState& shard, QueuePair& qp, nic::Completion& completion) {
  SendQueue& send = qp.send;
  if (send.phase == SendPhase::kStopped) return false;  // its batches are forgotten
  if (completion.status != Status::kSuccess)
    return static_cast<int32_t>(completion.id - send.ring.retired()) >= 0;
  const SendQueue::Batch& batch = send.batches[send.first_batch];
  if (send.batch_count == 0 || !batch.is_piece) return true;
  completion.length = batch.message_bytes;
  if (batch.message_bytes != 0) return true;
  OnSendsDone(shard, qp, completion.id + 1);
  return false;
}

// Sends that have been taken back fail if the peer resets first, and that flushes the receives.
[[gnu::noinline]] bool IsMuted(QueuePair& qp, const nic::Completion& completion) {
  if (IsReceive(completion.opcode))
    return completion.status == Status::kFlushed && qp.srq == nullptr;
  if (const auto then = std::exchange(qp.link.on_bound, nullptr)) then(completion.status);
  return true;
}

}  // namespace

void DeliverCompletions(ShardState& shard, std::span<const nic::Completion> completions) {
  for (nic::Completion completion : completions) {
    QueuePair& qp = *shard.flows[Raw(completion.tag)];
    if (qp.send.muted && IsMuted(qp, completion)) continue;
    if (IsReceive(completion.opcode)) {
      qp.receive.messages += completion.status == Status::kSuccess;
      if (completion.flags & completion_flag::kWithInvalidate) {
        completion.immediate =
            Raw(OnRemoteInvalidation(*qp.context, PhysicalKey{completion.immediate}));
      }
      if (qp.link.IsOutside() && completion.status == Status::kSuccess)
        CountReceive(shard, *qp.context->container, completion.length);
      CompleteReceive(shard, qp, completion, {qp.attributes.peer_qpn});
      continue;
    }
    if (qp.send.cut && !JoinPieces(shard, qp, completion)) continue;
    if (static_cast<int32_t>(qp.send.unreported_end - qp.send.ring.retired()) > 0)
      CompleteUnreported(shard, qp, completion.id);
    CompleteSend(shard, qp, completion);
    NoteActivity(shard, *qp.context);
    if (completion.status == Status::kSuccess) {
      OnSendsDone(shard, qp, completion.id + 1);
    } else {
      FailQp(shard, qp, std::nullopt);
    }
  }
}

void CompleteNextSend(ShardState& shard, QueuePair& qp, Status status, uint32_t length) {
  CompleteSend(shard, qp, {.id = qp.send.ring.retired(), .length = length, .status = status});
  if (status != Status::kSuccess) FailQp(shard, qp, std::nullopt);
}

void CompleteReceive(ShardState& shard, QueuePair& qp, const nic::Completion& outcome,
                     Sender source) {
  if (qp.srq == nullptr) {
    CompleteOwnReceive(shard, qp, outcome, source);
  } else {
    const uint64_t request_id = RetireSharedReceive(shard, *qp.srq, outcome.id);
    Complete(shard, qp, *qp.receive_cq, qp.srq->receive.ring, request_id, outcome, source);
  }
  NoteActivity(shard, *qp.context);
  if (outcome.status != Status::kSuccess) FailQp(shard, qp, std::nullopt);
}

uint32_t FlushSends(ShardState& shard, QueuePair& qp, uint32_t most) {
  return Flush(qp.send.ring, most, [&](uint32_t index) {
    CompleteSend(shard, qp, {.id = index, .status = Status::kFlushed});
  });
}

uint32_t FlushReceives(ShardState& shard, QueuePair& qp, uint32_t most) {
  return Flush(qp.receive.ring, most, [&](uint32_t index) {
    CompleteOwnReceive(
        shard, qp, {.id = index, .status = Status::kFlushed, .opcode = CompletionOpcode::kReceive},
        {qp.attributes.peer_qpn});
  });
}

}  // namespace freeflow
