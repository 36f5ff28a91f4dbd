// Completion queues and channels.
#include <array>

#include "ffl/datapath/data_path.h"
#include "ffl/uverbs/provider_stub.h"
#include "ffl/uverbs/uverbs.h"

namespace freeflow::ffl {
namespace {

// The caller holds the context's lock.
std::optional<ChannelHandle> ChannelAt(const Context& context, int fd) {
  for (const auto& [handle, channel] : context.channels) {
    if (handle != abi::kAsyncChannel && channel.reading_end() == fd) return handle;
  }
  return std::nullopt;
}

// The caller holds the context's lock.
void EraseCq(Context& context, CqHandle handle) {
  context.ring_memory.Free(context.cqs.at(handle)->memory);
  context.ring_memory.Free(context.cqs.at(handle)->resized);
  context.cqs.erase(handle);
  completion_queues.Remove(Raw(handle));
}

int InsertCq(Context& context, const ib_uverbs_ex_create_cq& request, Cq*& inserted) {
  const abi::CqLayout layout(request.cqe);
  auto cq = std::make_unique<Cq>();
  const std::scoped_lock lock(context.mutex);
  if (request.comp_channel >= 0) {
    cq->channel = ChannelAt(context, request.comp_channel);
    if (!cq->channel) return EBADF;
  }
  const std::optional<uint32_t> handle =
      AddQueue(context, completion_queues, *cq, request.user_handle, layout.size_bytes());
  if (!handle) return ENOMEM;
  cq->program_cq = PointerTo<ibv_cq>(request.user_handle);
  cq->handle = CqHandle{*handle};
  cq->header = reinterpret_cast<abi::CqHeader*>(cq->memory.data);
  cq->ring = {layout.EntrySlots(cq->memory.data), *cq->header};
  inserted = cq.get();
  context.cqs[inserted->handle] = std::move(cq);
  return 0;
}

int Create(Context& context, const ib_uverbs_ex_create_cq& request,
           ib_uverbs_create_cq_resp& response) {
  if (request.flags != 0) return EOPNOTSUPP;
  if (request.cqe == 0 || request.cqe > context.limits.cq_entries ||
      request.comp_vector >= kCompletionVectors) {
    Explain("a CQ needs from 1 to max_cqe entries, and a comp_vector below num_comp_vectors");
    return EINVAL;
  }
  Cq* cq = nullptr;
  if (const int error = InsertCq(context, request, cq)) return error;
  const abi::CreateCq creation{cq->handle, request.cqe, request.user_handle,
                               cq->channel.value_or(abi::kAsyncChannel), 0};
  const int error =
      context.link.Call(creation, std::array{context.ring_memory.RangeOf(cq->memory)}).error;
  if (error == 0 && context.direct)
    cq->direct = context.direct->AddCq(cq->ring, *cq->header, cq->channel ? cq : nullptr);
  if (error == 0 && context.card)
    cq->direct = context.card->AddCq(cq->ring, *cq->header, cq->channel ? cq : nullptr);
  const std::scoped_lock lock(context.mutex);
  if (error != 0) {
    EraseCq(context, cq->handle);
    return error;
  }
  InstallDataPath(context, *cq->program_cq->context);
  response.cq_handle = Raw(cq->handle);
  response.cqe = cq->ring.slots().capacity;
  return 0;
}

}  // namespace

int CreateChannel(const Command& command) {
  Context& context = command.context;
  const ChannelHandle handle{++context.last_handle};
  std::array<int, 2> ends{};
  if (const int error = context.link.OpenChannel(handle, ends)) return error;
  const std::scoped_lock lock(context.mutex);
  context.channels.try_emplace(handle, ends[0], ends[1], sizeof(abi::CompletionEventRecord));
  SetKind(ends[0], DescriptorKind::kChannel);
  return command.Respond(ib_uverbs_create_comp_channel_resp{.fd = static_cast<uint32_t>(ends[0])});
}

bool CloseChannel(Context& context, int fd) {
  const std::scoped_lock inside(context.attachment.gate);
  std::unique_lock lock(context.mutex);
  const std::optional<ChannelHandle> handle = ChannelAt(context, fd);
  if (!handle) return false;
  context.channels.erase(*handle);
  lock.unlock();
  // libibverbs refuses to close a channel that a CQ uses. If the program does so itself, the router
  // keeps the channel until the context goes.
  context.CallToDestroy(abi::DestroyChannel{*handle});
  return true;
}

int CreateCq(const Command& command) {
  const auto request = command.Request<ib_uverbs_create_cq>();
  ib_uverbs_create_cq_resp response{};
  const int error = Create(command.context,
                           {.user_handle = request.user_handle,
                            .cqe = request.cqe,
                            .comp_vector = request.comp_vector,
                            .comp_channel = request.comp_channel},
                           response);
  return error != 0 ? error : command.Respond(response, rxe_create_cq_resp{kCqStub});
}

int CreateCqExtended(const Command& command) {
  ib_uverbs_create_cq_resp base{};
  if (const int error = Create(command.context, command.Request<ib_uverbs_ex_create_cq>(), base)) {
    return error;
  }
  ib_uverbs_ex_create_cq_resp response{};
  response.base = base;
  response.response_length = sizeof response;
  return command.Respond(response, rxe_create_cq_resp{kCqStub});
}

int ResizeCq(const Command& command) {
  Context& context = command.context;
  const auto request = command.Request<ib_uverbs_resize_cq>();
  if (request.cqe == 0 || request.cqe > context.limits.cq_entries) {
    Explain("a CQ needs from 1 to max_cqe entries");
    return EINVAL;
  }
  Cq* found = FindIn(context, context.cqs, request.cq_handle);
  if (found == nullptr) return EINVAL;
  Cq& cq = *found;
  const abi::CqLayout layout(request.cqe);
  SpinLock unused;
  // Nobody polls meanwhile, or takes over from the router, while it is unclear which slots it uses.
  const std::scoped_lock polling(cq.lock);
  const std::scoped_lock lock(context.mutex);
  const std::scoped_lock merging(cq.direct != nullptr ? cq.direct->lock() : unused);
  if (cq.direct != nullptr && cq.direct->Count() > request.cqe) return EINVAL;
  const std::optional<RingMemory::Block> block = context.ring_memory.Allocate(layout.size_bytes());
  if (!block) return ENOMEM;
  const abi::Slots slots = layout.EntrySlots(block->data);
  const int error = context.link
                        .Call(abi::ResizeCq{cq.handle, request.cqe},
                              std::array{context.ring_memory.RangeOf(*block)})
                        .error;
  // A router that died before it answered may have written to the new slots already.
  const uint32_t end = cq.ring.FindEnd();
  if (error == 0 || slots.At<abi::Cqe>(end).staged == end + 1) {
    cq.ring.MoveTo(slots);
    if (cq.direct != nullptr) cq.direct->OnResized();
    context.ring_memory.Free(std::exchange(cq.resized, *block));
  } else {
    context.ring_memory.Free(*block);
  }
  if (error != 0) return error;
  return command.Respond(ib_uverbs_resize_cq_resp{.cqe = layout.capacity()},
                         rxe_resize_cq_resp{kCqStub});
}

int DestroyCq(const Command& command) {
  Context& context = command.context;
  const CqHandle handle{command.Request<ib_uverbs_destroy_cq>().cq_handle};
  const abi::Reply reply = context.CallToDestroy(abi::DestroyCq{handle});
  if (reply.error != 0) return reply.error;

  std::unique_lock lock(context.mutex);
  const auto found = context.cqs.find(handle);
  if (found == context.cqs.end()) return EINVAL;
  const Cq& cq = *found->second;
  if (context.router_gone && std::ranges::any_of(context.qps, [&](const auto& qp) {
        return qp.second->send_cq == &cq || qp.second->receive_cq == &cq;
      })) {
    return EBUSY;
  }
  lock.unlock();
  if (context.direct) context.direct->Remove(cq.direct);
  if (context.card) context.card->Remove(cq.direct);
  lock.lock();
  const ib_uverbs_destroy_cq_resp response{
      .comp_events_reported =
          context.SettleEvents(cq.channel, cq.program_cq, reply.completion_events + cq.own_events,
                               cq.program_cq->comp_events_completed),
      .async_events_reported =
          context.SettleEvents(abi::kAsyncChannel, cq.program_cq, reply.async_events,
                               cq.program_cq->async_events_completed)};
  EraseCq(context, handle);
  return command.Respond(response);
}

}  // namespace freeflow::ffl
