#include "core/datapath/ring_attachments.h"

namespace freeflow {
namespace {

abi::QpHeader* HeaderIn(const SharedMemory& memory) {
  return reinterpret_cast<abi::QpHeader*>(memory.data);
}

}  // namespace

RingAttachments::RingAttachments(Runtime& runtime, SendPoller& poller, ReceivePath& receives,
                                 Doorbells& doorbells)
    : runtime_(runtime), poller_(poller), receives_(receives), doorbells_(doorbells) {}

void RingAttachments::MapPage(Context& context) {
  context.page = reinterpret_cast<abi::DoorbellPage*>(context.page_memory.data);
  context.page->router_state.store(abi::RouterState::kAsleep);
  Events::ShowPort(context);
}

void RingAttachments::MapRing(CompletionQueue& cq, uint32_t produced) {
  const Resized slots = cq.resized.value_or(Resized{cq.creation.entries, cq.memory});
  cq.ring = {abi::CqLayout(slots.entries).EntrySlots(slots.memory.data),
             *reinterpret_cast<abi::CqHeader*>(cq.memory.data), produced};
}

void RingAttachments::MapRing(SharedReceiveQueue& srq, uint32_t retired) {
  const Resized slots = srq.resized.value_or(Resized{srq.creation.receives, srq.memory});
  srq.receive.header = HeaderIn(srq.memory);
  srq.receive.ring = {
      abi::SrqLayout(slots.entries, srq.creation.sges).EntrySlots(slots.memory.data),
      srq.receive.header->receives_retired, retired};
}

void RingAttachments::MapRings(QueuePair& qp, uint32_t sends_retired, uint32_t receives_retired) {
  const abi::QpLayout layout(qp.creation.type, qp.creation.capacity);
  qp.header = qp.receive.header = HeaderIn(qp.memory);
  qp.send.ring = {layout.SendSlots(qp.memory.data), qp.header->sends_retired, sends_retired};
  qp.send.unreported_end = sends_retired;
  qp.receive.ring = {layout.ReceiveSlots(qp.memory.data), qp.header->receives_retired,
                     receives_retired};
  // The first Unblock() looks at the ring.
  qp.header->sends_watched.store(1);
}

void RingAttachments::Detach(ReceiveQueue& receive) {
  receive.header = spare_header_.get();
  ++receive.freezes;
}

void RingAttachments::Detach(QueuePair& qp) {
  poller_.StopSends(qp);
  qp.header = spare_header_.get();
  Detach(qp.receive);
}

void RingAttachments::Detach(Context& context) {
  doorbells_.Deactivate(context);
  context.page = spare_page_.get();
  for (auto& [handle, srq] : context.srqs) Detach(srq.receive);
  for (auto& [handle, qp] : context.qps) Detach(qp);
}

void RingAttachments::Attach(Context& context) {
  MapPage(context);
  doorbells_.NoteActivity(context);
  for (auto& [handle, srq] : context.srqs) {
    srq.receive.header = HeaderIn(srq.memory);
    receives_.Unfreeze(srq);
  }
  for (auto& [handle, qp] : context.qps) {
    qp.header = qp.receive.header = HeaderIn(qp.memory);
    qp.header->sends_watched.store(1);
    qp.send.phase = SendPhase::kBlocked;
    runtime_.scheduler().AddFlow(qp.flow, context.container->id);
    receives_.Unfreeze(qp);
  }
}

}  // namespace freeflow
