// Queue pairs.
#include <array>

#include "ffl/data_path.h"
#include "ffl/provider_stub.h"
#include "ffl/qp_attributes.h"
#include "ffl/uverbs.h"

namespace freeflow::ffl {
namespace {

// The same function for every context.
std::atomic<ibv_qp* (*)(ibv_context*, ibv_qp_init_attr_ex*)> provider_create_qp_ex{nullptr};

// The command does not say which ibv_wr_* functions the program asked for, so this must see it.
ibv_qp* CreateExtendedQp(ibv_context* context, ibv_qp_init_attr_ex* attributes) {
  constexpr uint64_t kOffered = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
                                IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM |
                                IBV_QP_EX_WITH_RDMA_READ;
  if ((attributes->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) &&
      (attributes->send_ops_flags & ~kOffered)) {
    errno = EOPNOTSUPP;
    return nullptr;
  }
  ibv_qp* qp = provider_create_qp_ex.load()(context, attributes);
  if (qp != nullptr) InstallExtendedQp(*reinterpret_cast<ibv_qp_ex*>(qp));
  return qp;
}

// The caller holds the context's lock.
Cq* UseCq(Context& context, uint32_t handle) {
  const auto found = context.cqs.find(CqHandle{handle});
  if (found == context.cqs.end()) return nullptr;
  // The provider fills in an extended CQ's functions after it is created. Until it has a QP, those
  // are right: it is empty. Every CQ has room for them.
  auto& extended = *reinterpret_cast<ibv_cq_ex*>(found->second->program_cq);
  if (extended.start_poll != nullptr) InstallExtendedCq(extended);
  return found->second.get();
}

int InsertQp(Context& context, const ib_uverbs_create_qp& request, const abi::QpLayout& layout,
             Qp*& inserted) {
  auto qp = std::make_unique<Qp>();
  const std::scoped_lock lock(context.mutex);
  qp->send_cq = UseCq(context, request.send_cq_handle);
  qp->receive_cq = UseCq(context, request.recv_cq_handle);
  if (qp->send_cq == nullptr || qp->receive_cq == nullptr) return EINVAL;
  const std::optional<RingMemory::Block> block = context.ring_memory.Allocate(layout.size_bytes());
  if (!block) return ENOMEM;
  const std::optional<uint32_t> handle = queue_pairs.Add(qp.get());
  if (!handle) {
    context.ring_memory.Free(*block);
    return ENOMEM;
  }
  qp->context = &context;
  qp->program_qp = PointerTo<ibv_qp>(request.user_handle);
  qp->handle = QpHandle{*handle};
  qp->memory = *block;
  qp->capacity = layout.granted();
  qp->signal_all = request.sq_sig_all != 0;
  qp->header = reinterpret_cast<abi::QpHeader*>(block->data);
  qp->sends = {layout.SendSlots(block->data), qp->header->sends_retired};
  qp->receives = {layout.ReceiveSlots(block->data), qp->header->receives_retired};
  inserted = qp.get();
  context.qps[inserted->handle] = std::move(qp);
  return 0;
}

// The caller holds the context's lock.
void EraseQp(Context& context, QpHandle handle) {
  context.ring_memory.Free(context.qps.at(handle)->memory);
  context.qps.erase(handle);
  queue_pairs.Remove(Raw(handle));
}

template <typename Response>
void SetCapacity(Response& response, const abi::QpCapacity& capacity) {
  response.max_send_wr = capacity.sends;
  response.max_recv_wr = capacity.receives;
  response.max_send_sge = capacity.send_segments;
  response.max_recv_sge = capacity.receive_segments;
  response.max_inline_data = capacity.inline_bytes;
}

}  // namespace

void InstallQpCreation(ibv_context& context) {
  provider_create_qp_ex = std::exchange(verbs_get_ctx(&context)->create_qp_ex, CreateExtendedQp);
}

int CreateQp(const Command& command) {
  Context& context = command.context;
  const auto request = command.Request<ib_uverbs_create_qp>();
  const abi::QpCapacity asked{request.max_send_wr, request.max_recv_wr, request.max_send_sge,
                              request.max_recv_sge, request.max_inline_data};
  if (!asked.Within(context.limits)) {
    Explain("the QP is larger than the device allows; see ibv_query_device(3)");
    return EINVAL;
  }
  Qp* qp = nullptr;
  if (const int error = InsertQp(context, request, abi::QpLayout(asked), qp)) return error;
  const abi::CreateQp creation{.qp = qp->handle,
                               .pd = PdHandle{request.pd_handle},
                               .send_cq = qp->send_cq->handle,
                               .receive_cq = qp->receive_cq->handle,
                               .cookie = request.user_handle,
                               .capacity = asked,
                               .type = QpType{request.qp_type},
                               .signal_all = request.sq_sig_all};
  const abi::Reply reply =
      context.link.Call(creation, std::array{context.ring_memory.RangeOf(qp->memory)});

  const std::scoped_lock lock(context.mutex);
  if (reply.error != 0) {
    EraseQp(context, qp->handle);
    return reply.error;
  }
  qp->qpn = reply.qpn;
  ib_uverbs_create_qp_resp response{.qp_handle = Raw(qp->handle), .qpn = Raw(qp->qpn)};
  SetCapacity(response, qp->capacity);
  return command.Respond(response, rxe_create_qp_resp{.rq_mi = NextWorkQueueStub(context.stubs),
                                                      .sq_mi = NextWorkQueueStub(context.stubs)});
}

int ModifyQp(const Command& command) {
  const auto request = command.Request<ib_uverbs_modify_qp>();
  const abi::ModifyQp change{QpHandle{request.qp_handle}, request.attr_mask, FromKernel(request)};
  if (const int error = command.context.link.Call(change).error) return error;
  if (change.mask & abi::qp_mask::kState)
    queue_pairs[request.qp_handle].state = change.attributes.state;
  return 0;
}

int QueryQp(const Command& command) {
  const uint32_t handle = command.Request<ib_uverbs_query_qp>().qp_handle;
  const abi::Reply reply = command.context.link.Call(abi::QueryQp{QpHandle{handle}});
  if (reply.error != 0) return reply.error;
  ib_uverbs_query_qp_resp response{};
  ToKernel(reply.attributes, response);
  SetCapacity(response, queue_pairs[handle].capacity);
  response.sq_sig_all = queue_pairs[handle].signal_all ? 1 : 0;
  return command.Respond(response);
}

int DestroyQp(const Command& command) {
  Context& context = command.context;
  const QpHandle handle{command.Request<ib_uverbs_destroy_qp>().qp_handle};
  const abi::Reply reply = context.CallToDestroy(abi::DestroyQp{handle});
  if (reply.error != 0) return reply.error;

  const std::scoped_lock lock(context.mutex);
  const auto found = context.qps.find(handle);
  if (found == context.qps.end()) return EINVAL;
  const ibv_qp* qp = found->second->program_qp;
  const uint32_t events =
      context.SettleEvents(abi::kAsyncChannel, qp, reply.async_events, qp->events_completed);
  EraseQp(context, handle);
  return command.Respond(ib_uverbs_destroy_qp_resp{.events_reported = events});
}

}  // namespace freeflow::ffl
