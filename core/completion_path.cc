#include "core/completion_path.h"

#include "core/doorbells.h"
#include "core/events.h"
#include "core/link.h"
#include "core/receive_path.h"
#include "core/send_path.h"
#include "core/window_path.h"

namespace freeflow {
namespace {

// `ring` has just retired the request.
template <typename Entry>
void Complete(ShardState& shard, QueuePair& qp, CompletionQueue& cq, WorkRingReader<Entry>& ring,
              uint64_t request_id, const nic::Completion& outcome, VirtualQpn source) {
  const bool failed = outcome.status != Status::kSuccess;
  const abi::WorkCompletion completion{.request_id = request_id,
                                       .status = Raw(outcome.status),
                                       .opcode = Raw(outcome.opcode),
                                       .length = outcome.length,
                                       .immediate = outcome.immediate,
                                       .qpn = qp.qpn,
                                       .source_qpn = source,
                                       .flags = outcome.flags};
  if (failed && outcome.status != Status::kFlushed) ++qp.context->container->traffic.errors;

  if (cq.ring.Write(completion, qp.creation.qp, ring)) {
    cq.overrun = false;
    if (cq.channel != nullptr && cq.ring.Disarm(outcome.solicited || failed)) {
      RaiseCompletionEvent(shard, *qp.context, cq);
    }
    return;
  }
  ring.PublishRetired();
  if (!cq.overrun) RaiseAsyncEvent(shard, *qp.context, cq, AsyncEvent::kCqError);
  cq.overrun = true;
  FailQp(shard, qp, AsyncEvent::kQpFatal);
}

// The entry is read again here, to spare the router a copy of every request. A program that has
// changed it since confuses only itself.
void CompleteSend(ShardState& shard, QueuePair& qp, nic::Completion outcome) {
  WorkRingReader<abi::SendEntry>& ring = qp.send.ring;
  const abi::SendEntry entry = ring.Copy(outcome.id).value;
  ring.RetireUpTo(outcome.id + 1);
  if (outcome.status == Status::kSuccess &&
      ((entry.flags | qp.forced_send_flags) & send_flag::kSignalled) == 0) {
    ring.PublishRetired();
    return;
  }
  outcome.opcode = CompletionOpcodeOf(entry.opcode);
  Complete(shard, qp, *qp.send_cq, ring, entry.request_id, outcome, qp.attributes.peer_qpn);
}

void CompleteOwnReceive(ShardState& shard, QueuePair& qp, const nic::Completion& outcome,
                        VirtualQpn source) {
  WorkRingReader<abi::ReceiveEntry>& ring = qp.receive.ring;
  const uint64_t request_id = ring.Copy(outcome.id).value.request_id;
  ring.RetireUpTo(outcome.id + 1);
  Complete(shard, qp, *qp.receive_cq, ring, request_id, outcome, source);
}

// At most one ring's worth, since the program can refill it meanwhile.
template <typename Entry, typename CompleteOne>
void Flush(WorkRingReader<Entry>& ring, CompleteOne complete) {
  ring.Rewind();
  for (uint32_t i = 0; i < ring.capacity() && ring.HasNext(); ++i) complete(ring.retired());
}

}  // namespace

void DeliverCompletions(ShardState& shard, std::span<const nic::Completion> completions) {
  for (nic::Completion completion : completions) {
    QueuePair& qp = *shard.flows[Raw(completion.tag)];
    if (IsReceive(completion.opcode)) {
      if (completion.flags & completion_flag::kWithInvalidate) {
        completion.immediate =
            Raw(OnRemoteInvalidation(*qp.context, PhysicalKey{completion.immediate}));
      }
      CompleteReceive(shard, qp, completion, qp.attributes.peer_qpn);
      continue;
    }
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
                     VirtualQpn source) {
  if (qp.srq == nullptr) {
    CompleteOwnReceive(shard, qp, outcome, source);
  } else {
    const uint64_t request_id = RetireSharedReceive(shard, *qp.srq, outcome.id);
    Complete(shard, qp, *qp.receive_cq, qp.srq->receive.ring, request_id, outcome, source);
  }
  NoteActivity(shard, *qp.context);
  if (outcome.status != Status::kSuccess) FailQp(shard, qp, std::nullopt);
}

void FlushSends(ShardState& shard, QueuePair& qp) {
  Flush(qp.send.ring, [&](uint32_t index) {
    CompleteSend(shard, qp, {.id = index, .status = Status::kFlushed});
  });
}

void FlushReceives(ShardState& shard, QueuePair& qp) {
  Flush(qp.receive.ring, [&](uint32_t index) {
    CompleteOwnReceive(
        shard, qp, {.id = index, .status = Status::kFlushed, .opcode = CompletionOpcode::kReceive},
        qp.attributes.peer_qpn);
  });
}

}  // namespace freeflow
