#include "core/presence.h"

#include <utility>

#include "core/doorbells.h"
#include "core/events.h"
#include "core/receive_path.h"

namespace freeflow {
namespace {

abi::QpHeader* HeaderIn(const SharedMemory& memory) {
  return reinterpret_cast<abi::QpHeader*>(memory.data);
}

}  // namespace

void MapPage(const ShardState& shard, Context& context) {
  context.page = reinterpret_cast<abi::DoorbellPage*>(context.page_memory.data);
  context.page->router_state.store(abi::RouterState::kAsleep);
  context.page->port_down = shard.port_down;
  ShowAddresses(context);
}

void MapRing(CompletionQueue& cq, uint32_t produced) {
  const Resized slots = cq.resized.value_or(Resized{cq.creation.entries, cq.memory});
  cq.ring = {abi::CqLayout(slots.entries).EntrySlots(slots.memory.data),
             *reinterpret_cast<abi::CqHeader*>(cq.memory.data), produced};
}

void MapRing(SharedReceiveQueue& srq, uint32_t retired) {
  const Resized slots = srq.resized.value_or(Resized{srq.creation.receives, srq.memory});
  srq.receive.header = HeaderIn(srq.memory);
  srq.receive.ring = {
      abi::SrqLayout(slots.entries, srq.creation.segments).EntrySlots(slots.memory.data),
      srq.receive.header->receives_retired, retired};
}

void MapRings(QueuePair& qp, uint32_t sends_retired, uint32_t receives_retired) {
  const abi::QpLayout layout(qp.creation.type, qp.creation.capacity);
  qp.header = qp.receive.header = HeaderIn(qp.memory);
  qp.send.ring = {layout.SendSlots(qp.memory.data), qp.header->sends_retired, sends_retired};
  qp.send.unreported_end = sends_retired;
  qp.receive.ring = {layout.ReceiveSlots(qp.memory.data), qp.header->receives_retired,
                     receives_retired};
  // The first Unblock() looks at the ring.
  qp.header->sends_watched.store(1);
}

void PullOut(ShardState& shard, ReceiveQueue& receive) {
  receive.header = shard.spare_header.get();
  ++receive.freezes;
}

void PullOut(ShardState& shard, QueuePair& qp) {
  StopSends(shard, qp);
  qp.header = shard.spare_header.get();
  PullOut(shard, qp.receive);
}

void PullOut(ShardState& shard, Context& context) {
  if (std::exchange(context.active, false)) std::erase(shard.active_contexts, &context);
  context.page = shard.spare_page.get();
  for (auto& [handle, srq] : context.srqs) PullOut(shard, srq.receive);
  for (auto& [handle, qp] : context.qps) PullOut(shard, qp);
}

void PlugIn(ShardState& shard, Context& context) {
  MapPage(shard, context);
  NoteActivity(shard, context);
  for (auto& [handle, srq] : context.srqs) {
    srq.receive.header = HeaderIn(srq.memory);
    Unfreeze(shard, srq);
  }
  for (auto& [handle, qp] : context.qps) {
    qp.header = qp.receive.header = HeaderIn(qp.memory);
    qp.header->sends_watched.store(1);
    qp.send.phase = SendPhase::kBlocked;
    shard.policy.AddFlow(qp.flow, context.container->id);
    Unfreeze(shard, qp);
  }
}

}  // namespace freeflow
