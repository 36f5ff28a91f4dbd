// Shared receive queues.
#include <array>

#include "ffl/datapath/data_path.h"
#include "ffl/uverbs/provider_stub.h"
#include "ffl/uverbs/uverbs.h"

namespace freeflow::ffl {
namespace {

bool Fits(const Context& context, uint32_t receives, uint32_t sges) {
  if (receives != 0 && receives <= context.limits.queue_depth && sges <= context.limits.sges) {
    return true;
  }
  Explain("an SRQ needs from 1 to max_srq_wr receives, of up to max_srq_sge parts");
  return false;
}

// Null if there is no room.
Srq* InsertSrq(Context& context, ibv_srq& program_srq, uint32_t receives, uint32_t sges) {
  const abi::SrqLayout layout(receives, sges);
  auto srq = std::make_unique<Srq>();
  const std::scoped_lock lock(context.mutex);
  const std::optional<uint32_t> handle = AddQueue(
      context, shared_queues, *srq, reinterpret_cast<uint64_t>(&program_srq), layout.size_bytes());
  if (!handle) return nullptr;
  srq->program_srq = &program_srq;
  srq->handle = SrqHandle{*handle};
  srq->sges = sges;
  srq->header = reinterpret_cast<abi::QpHeader*>(srq->memory.data);
  srq->receives = {layout.EntrySlots(srq->memory.data), srq->header->receives_retired};
  InstallDataPath(context, *program_srq.context);
  return (context.srqs[SrqHandle{*handle}] = std::move(srq)).get();
}

// The caller holds the context's lock.
void EraseSrq(Context& context, SrqHandle handle) {
  context.ring_memory.Free(context.srqs.at(handle)->memory);
  context.ring_memory.Free(context.srqs.at(handle)->resized);
  context.srqs.erase(handle);
  shared_queues.Remove(Raw(handle));
}

// Only the router can resize a ring, and count the receives that are left in it.
void LeaveReceivesToRouter(Srq& srq) {
  const std::scoped_lock posting(srq.lock);
  if (srq.offers != nullptr) srq.offers->Close();
}

int Resize(Srq& srq, uint32_t receives) {
  Context& context = *srq.context;
  if (!Fits(context, receives, srq.sges)) return EINVAL;
  const abi::SrqLayout layout(receives, srq.sges);
  const std::scoped_lock posting(srq.lock);
  if (srq.receives.CountUnfinished() > receives) {
    Explain("the SRQ holds more receives than that; ask for more");
    return EINVAL;
  }
  std::unique_lock lock(context.mutex);
  std::optional<RingMemory::Block> block = context.ring_memory.Allocate(layout.size_bytes());
  lock.unlock();
  if (!block) return ENOMEM;
  srq.receives.CopyUnfinished(layout.EntrySlots(block->data));
  const int error = context.link
                        .Call(abi::ResizeSrq{srq.handle, receives},
                              std::array{context.ring_memory.RangeOf(*block)})
                        .error;
  if (error == 0) {
    srq.receives.UseSlots(layout.EntrySlots(block->data));
    std::swap(srq.resized, *block);
  }
  lock.lock();
  context.ring_memory.Free(*block);
  return error;
}

}  // namespace

int CreateSrq(const Command& command) {
  Context& context = command.context;
  const auto request = command.Request<ib_uverbs_create_srq>();
  if (!Fits(context, request.max_wr, request.max_sge)) return EINVAL;
  const uint32_t sges = std::max(request.max_sge, 1U);
  Srq* srq = InsertSrq(context, *PointerTo<ibv_srq>(request.user_handle), request.max_wr, sges);
  if (srq == nullptr) return ENOMEM;
  const abi::CreateSrq creation{srq->handle, PdHandle{request.pd_handle}, request.user_handle,
                                request.max_wr, sges};
  const int error =
      context.link.Call(creation, std::array{context.ring_memory.RangeOf(srq->memory)}).error;
  const uint32_t capacity = srq->receives.slots().capacity;
  // The manual says that this is ignored, but SoftRoCE arms the SRQ with it.
  if (error == 0 && request.srq_limit != 0) {
    context.link.Call(abi::ArmSrq{srq->handle, std::min(request.srq_limit, capacity)});
  } else if (error == 0 && context.direct) {
    srq->offers =
        context.direct->AddOffers({srq->lock, srq->receives, *srq->header}, sges, creation.pd);
  }

  const std::scoped_lock lock(context.mutex);
  if (error != 0) {
    EraseSrq(context, srq->handle);
    return error;
  }
  return command.Respond(ib_uverbs_create_srq_resp{Raw(srq->handle), capacity, sges, 0},
                         rxe_create_srq_resp{.mi = NextWorkQueueStub(context.stubs)});
}

int ModifySrq(const Command& command) {
  const auto request = command.Request<ib_uverbs_modify_srq>();
  Srq* found = FindIn(command.context, command.context.srqs, request.srq_handle);
  if (found == nullptr) return EINVAL;
  Srq& srq = *found;
  const bool resizes = (request.attr_mask & IBV_SRQ_MAX_WR) != 0;
  const bool arms = (request.attr_mask & IBV_SRQ_LIMIT) != 0;
  if (resizes && arms && request.srq_limit > request.max_wr) return EINVAL;
  if (resizes || (arms && request.srq_limit != 0)) LeaveReceivesToRouter(srq);
  if (resizes) {
    if (const int error = Resize(srq, request.max_wr)) return error;
    // The provider maps its own queue anew, and says where it wants to be told of it.
    const auto provider = command.Request<rxe_modify_srq_cmd>(sizeof request);
    const std::scoped_lock lock(command.context.mutex);
    *PointerTo<mminfo>(provider.mmap_info_addr) = NextWorkQueueStub(command.context.stubs);
  }
  return arms ? command.context.link.Call(abi::ArmSrq{srq.handle, request.srq_limit}).error : 0;
}

int QuerySrq(const Command& command) {
  const Srq* found = FindIn(command.context, command.context.srqs,
                            command.Request<ib_uverbs_query_srq>().srq_handle);
  if (found == nullptr) return EINVAL;
  const Srq& srq = *found;
  const abi::Reply reply = command.context.link.Call(abi::QuerySrq{srq.handle});
  if (reply.error != 0) return reply.error;
  return command.Respond(
      ib_uverbs_query_srq_resp{srq.receives.slots().capacity, srq.sges, reply.srq_limit, 0});
}

int DestroySrq(const Command& command) {
  Context& context = command.context;
  const SrqHandle handle{command.Request<ib_uverbs_destroy_srq>().srq_handle};
  const abi::Reply reply = context.CallToDestroy(abi::DestroySrq{handle});
  if (reply.error != 0) return reply.error;

  std::unique_lock lock(context.mutex);
  const auto found = context.srqs.find(handle);
  if (found == context.srqs.end()) return EINVAL;
  lock.unlock();
  if (context.direct) context.direct->Remove(found->second->offers);
  lock.lock();
  const ibv_srq* srq = found->second->program_srq;
  const uint32_t events =
      context.SettleEvents(abi::kAsyncChannel, srq, reply.async_events, srq->events_completed);
  EraseSrq(context, handle);
  return command.Respond(ib_uverbs_destroy_srq_resp{.events_reported = events});
}

}  // namespace freeflow::ffl
