#include "core/datapath/completion_path.h"

#include <utility>

#include "core/datapath/windows.h"

namespace freeflow {
namespace {

// Sends that have been taken back fail if the peer resets first, and that flushes the receives.
[[gnu::noinline]] bool IsMuted(QueuePair& qp, const nic::Completion& completion) {
  if (IsReceive(completion.opcode))
    return completion.status == Status::kFlushed && qp.srq == nullptr;
  if (const auto then = std::exchange(qp.link.on_bound, nullptr)) then(completion.status);
  return true;
}

}  // namespace

CompletionPath::CompletionPath(Registry& registry, TrafficCounters& traffic, Doorbells& doorbells,
                               CompletionWriter& completions, SendPath& sends,
                               ConnectionControl& control)
    : registry_(registry),
      traffic_(traffic),
      doorbells_(doorbells),
      completions_(completions),
      sends_(sends),
      control_(control) {}

// Makes the completions of a message's chunks look like one. False if this one is not it.
[[gnu::noinline]] bool CompletionPath::JoinChunks(QueuePair& qp, nic::Completion& completion) {
  SendQueue& send = qp.send;
  if (send.phase == SendPhase::kStopped) return false;  // its batches are forgotten
  if (completion.status != Status::kSuccess)
    return static_cast<int32_t>(completion.id - send.ring.retired()) >= 0;
  const SendQueue::Batch& batch = send.batches[send.first_batch];
  if (send.batch_count == 0 || !batch.is_chunk) return true;
  completion.length = batch.message_bytes;
  if (batch.message_bytes != 0) return true;
  sends_.OnSendsDone(qp, completion.id + 1);
  return false;
}

[[gnu::noinline]] void CompletionPath::DeliverReceive(QueuePair& qp, nic::Completion completion) {
  if (qp.send.muted && IsMuted(qp, completion)) return;
  qp.receive.messages += completion.status == Status::kSuccess;
  if (completion.flags & completion_flag::kWithInvalidate)
    completion.immediate =
        Raw(OnRemoteInvalidation(*qp.context, PhysicalKey{completion.immediate}));
  if (qp.link.IsOutside() && completion.status == Status::kSuccess)
    traffic_.CountReceive(*qp.context, completion.length);
  completions_.CompleteReceive(qp, completion, {qp.attributes.peer_qpn});
}

[[gnu::noinline]] void CompletionPath::DeliverAnySend(QueuePair& qp, nic::Completion completion) {
  if (qp.send.muted && IsMuted(qp, completion)) return;
  if (qp.send.segmented && !JoinChunks(qp, completion)) return;
  completions_.CompleteUnreported(qp, completion.id);
  completions_.CompleteSend(qp, completion);
  doorbells_.NoteActivity(*qp.context);
  if (completion.status == Status::kSuccess) {
    sends_.OnSendsDone(qp, completion.id + 1);
  } else {
    control_.FailQp(qp, std::nullopt);
  }
}

void CompletionPath::DeliverCompletions(std::span<const nic::Completion> completions) {
  for (const nic::Completion& completion : completions) {
    QueuePair& qp = *registry_.QpOf(FlowId{Raw(completion.tag)});
    if (IsReceive(completion.opcode)) {
      DeliverReceive(qp, completion);
    } else if (completion.status == Status::kSuccess && !qp.send.muted && !qp.send.segmented) {
      completions_.CompleteUnreported(qp, completion.id);
      completions_.CompleteSucceeded(qp, completion);
      doorbells_.NoteActivity(*qp.context);
      sends_.OnSendsDone(qp, completion.id + 1);
    } else {
      DeliverAnySend(qp, completion);
    }
  }
}

}  // namespace freeflow
