#include "ffl/device/recovery.h"

#include <span>
#include <type_traits>

#include "ffl/runtime/diagnostics.h"

namespace freeflow::ffl {
namespace {

template <typename Record>
void Append(EventChannel& channel, const Record& record) {
  channel.Append(std::as_bytes(std::span(&record, 1)));
}

// Finds where the router stopped, and finishes the completion that it may have been writing.
uint32_t FindEnd(Context& context, const Cq& cq) {
  const abi::Slots& slots = cq.ring.slots();
  uint32_t index = cq.header->consumed;
  while (abi::LoadAcquire(slots.At<abi::Cqe>(index).sequence) == index + 1) ++index;
  auto& entry = slots.At<abi::Cqe>(index);
  const auto qp = context.qps.find(entry.qp);
  if (entry.staged != index + 1 || qp == context.qps.end()) return index;
  abi::QpHeader& header = *qp->second->header;
  const bool receive = IsReceive(static_cast<CompletionOpcode>(entry.completion.opcode));
  (receive ? header.receives_retired : header.sends_retired) = entry.retired;
  abi::StoreRelease(entry.sequence, index + 1);
  return index + 1;
}

template <typename Entry>
void Flush(const Qp& qp, const abi::Slots& requests, std::atomic<uint32_t>& retired, Cq& cq) {
  const abi::Slots& completions = cq.ring.slots();
  for (uint32_t index = retired;; ++index) {
    const Entry& entry = requests.At<Entry>(index);
    if (abi::LoadAcquire(entry.sequence) != index + 1) return;
    if (cq.produced - cq.header->consumed >= completions.capacity) {
      cq.owes_flushes = true;
      return;
    }
    CompletionOpcode opcode = CompletionOpcode::kReceive;
    if constexpr (std::is_same_v<Entry, abi::SendWqe>) opcode = CompletionOpcodeOf(entry.opcode);
    const abi::WorkCompletion flushed{.request_id = entry.request_id,
                                      .status = Raw(Status::kFlushed),
                                      .opcode = Raw(opcode),
                                      .qpn = qp.qpn};
    abi::PublishCompletion(completions, cq.produced++, flushed, qp.handle, retired, index + 1);
  }
}

void Flush(Qp& qp) {
  Flush<abi::SendWqe>(qp, qp.sends.slots(), qp.header->sends_retired, *qp.send_cq);
  if (qp.has_srq) return;  // as on hardware, shared receives are never flushed
  Flush<abi::ReceiveWqe>(qp, qp.receives.slots(), qp.header->receives_retired, *qp.receive_cq);
}

}  // namespace

void TakeOverFromRouter(Context& context) {
  Warn("the router or its card has gone, so this device has failed; see `freeflow status`");
  const std::scoped_lock lock(context.mutex);
  for (const auto& [handle, cq] : context.cqs) cq->produced = FindEnd(context, *cq);
  // Whoever posts from here on sees this flag, or its request is seen below.
  context.router_gone = true;
  std::atomic_thread_fence(std::memory_order_seq_cst);
  for (const auto& [handle, qp] : context.qps) Flush(*qp);

  // Armed or not: the router may have disarmed a CQ and died before it sent the event.
  for (const auto& [handle, cq] : context.cqs) {
    const auto channel = cq->channel ? context.channels.find(*cq->channel) : context.channels.end();
    if (channel == context.channels.end() || cq->produced == cq->header->consumed) continue;
    Append(channel->second, abi::CompletionEventRecord{reinterpret_cast<uint64_t>(cq->program_cq)});
  }
  Append(context.channels.at(abi::kAsyncChannel),
         abi::AsyncEventRecord{0, AsyncEvent::kDeviceFatal, 0});
  for (auto& [handle, channel] : context.channels) channel.End();
}

void FlushAfterRouter(Qp& qp) {
  const std::scoped_lock lock(qp.context->mutex);
  Flush(qp);
}

void FlushAfterRouter(Cq& cq) {
  const std::scoped_lock lock(cq.context->mutex);
  cq.owes_flushes = false;
  for (const auto& [handle, qp] : cq.context->qps) {
    if (qp->send_cq == &cq || qp->receive_cq == &cq) Flush(*qp);
  }
}

}  // namespace freeflow::ffl
