// Queue pairs.
#include <array>

#include "ffl/datapath/data_path.h"
#include "ffl/device/unused_notice.h"
#include "ffl/uverbs/provider_stub.h"
#include "ffl/uverbs/qp_attributes.h"
#include "ffl/uverbs/uverbs.h"

namespace freeflow::ffl {
namespace {

// The caller holds the context's lock.
Cq* UseCq(Context& context, uint32_t handle) {
  const auto found = context.cqs.find(CqHandle{handle});
  if (found == context.cqs.end()) return nullptr;
  // The provider fills in an extended CQ's functions after it is created. Until it has a QP, those
  // are right: it is empty.
  auto& extended = *reinterpret_cast<ibv_cq_ex*>(found->second->program_cq);
  // Before rdma-core 34 a CQ has no room for them, and the provider keeps the size of its queue
  // here.
  const bool has_room = extended.wr_id != kCqStub.size;
  if (has_room && extended.start_poll != nullptr) InstallExtendedCq(extended);
  return found->second.get();
}

int InsertQp(Context& context, const ib_uverbs_ex_create_qp& request, const abi::QpLayout& layout,
             Qp*& inserted) {
  auto qp = std::make_unique<Qp>();
  const std::scoped_lock lock(context.mutex);
  qp->send_cq = UseCq(context, request.send_cq_handle);
  qp->receive_cq = UseCq(context, request.recv_cq_handle);
  if (qp->send_cq == nullptr || qp->receive_cq == nullptr) return EINVAL;
  const std::optional<uint32_t> handle =
      AddQueue(context, queue_pairs, *qp, request.user_handle, layout.size_bytes());
  if (!handle) return ENOMEM;
  qp->program_qp = PointerTo<ibv_qp>(request.user_handle);
  qp->handle = QpHandle{*handle};
  qp->capacity = layout.granted();
  qp->signal_all = request.sq_sig_all != 0;
  qp->type = QpType{request.qp_type};
  qp->pd = PdHandle{request.pd_handle};
  qp->has_srq = request.is_srq != 0;
  qp->header = reinterpret_cast<abi::QpHeader*>(qp->memory.data);
  qp->sends = {layout.SendSlots(qp->memory.data), qp->header->sends_retired};
  qp->receives = {layout.ReceiveSlots(qp->memory.data), qp->header->receives_retired};
  inserted = qp.get();
  context.qps[inserted->handle] = std::move(qp);
  return 0;
}

// The caller holds the context's lock.
void EraseQp(Context& context, QpHandle handle) {
  NoteUseOf(*context.qps.at(handle));
  context.ring_memory.Free(context.qps.at(handle)->memory);
  context.qps.erase(handle);
  queue_pairs.Remove(Raw(handle));
}

// As a ConnectX's provider does at a reset and a destruction (mlx5_cq_clean). A program may free
// what those requests' ids point to.
void PurgeCompletions(const Qp& qp) {
  for (Cq* cq : {qp.send_cq, qp.receive_cq}) {
    if (cq->direct != nullptr) {
      cq->direct->Purge(qp.qpn);
    } else {
      const std::scoped_lock lock(cq->lock);
      cq->ring.Purge(qp.qpn);
    }
  }
}

// Returns an errno value, or 0.
int BorrowQueues(Qp& qp, VirtualQpn qpn) {
  Context& context = *qp.context;
  const int error = context.card->AddQp(
      {context.attachment, context.card->keys(), qp.sends, qp.send_lock, qp.receives,
       qp.receive_lock, *qp.header, *qp.send_cq->direct, *qp.receive_cq->direct, qp.handle, qpn,
       context.limits.message_bytes, qp.capacity.send_sges == 0 ? 0 : context.limits.message_bytes,
       qp.signal_all ? send_flag::kSignalled : uint8_t{0}},
      qp.lent);
  if (error == 0) return 0;
  context.card->Remove(qp.lent);
  context.CallToDestroy(abi::DestroyQp{qp.handle});
  return error;
}

void AddDirectPath(Qp& qp, const abi::CreateQp& creation, VirtualQpn qpn) {
  if (qp.send_cq->direct == nullptr || qp.receive_cq->direct == nullptr) return;
  direct::DirectContext& context = *qp.context->direct;
  if (!qp.has_srq)
    qp.offers = context.AddOffers({qp.receive_lock, qp.receives, *qp.header},
                                  qp.capacity.receive_sges, qp.pd);
  qp.direct = context.AddQp(
      {qp.sends, qp.send_lock, *qp.header, *qp.send_cq->direct, *qp.receive_cq->direct,
       qp.has_srq ? FindIn(*qp.context, qp.context->srqs, Raw(creation.srq))->offers : qp.offers,
       creation, qpn, qp.capacity});
  if (qp.direct != nullptr) return;
  qp.header->offers = 0;
  context.Remove(std::exchange(qp.offers, nullptr));
}

template <typename Response>
void SetCapacity(Response& response, const Qp& qp) {
  const abi::QpCapacity& capacity = qp.capacity;
  response.max_send_wr = capacity.sends;
  response.max_recv_wr = qp.has_srq ? 0 : capacity.receives;
  response.max_send_sge = capacity.send_sges;
  response.max_recv_sge = capacity.receive_sges;
  response.max_inline_data = capacity.inline_bytes;
}

int Create(Context& context, const ib_uverbs_ex_create_qp& request,
           ib_uverbs_create_qp_resp& response, rxe_create_qp_resp& provider_response) {
  if (request.comp_mask != 0 || request.create_flags != 0) {
    Explain("the device has no QP creation flags or indirection tables; leave them out");
    return EOPNOTSUPP;
  }
  const QpType type{request.qp_type};
  if (OpcodesOf(type) == 0) {
    Explain("the device has RC, UC and UD QPs; use one of those");
    return EOPNOTSUPP;
  }
  const bool has_srq = request.is_srq != 0;
  const abi::QpCapacity asked{request.max_send_wr, has_srq ? 0 : request.max_recv_wr,
                              request.max_send_sge, has_srq ? 0 : request.max_recv_sge,
                              request.max_inline_data};
  if (!asked.Within(context.limits)) {
    Explain("the QP is larger than the device allows; see ibv_query_device(3)");
    return EINVAL;
  }
  Qp* qp = nullptr;
  if (const int error = InsertQp(context, request, abi::QpLayout(type, asked), qp)) return error;
  const abi::CreateQp creation{.qp = qp->handle,
                               .pd = PdHandle{request.pd_handle},
                               .send_cq = qp->send_cq->handle,
                               .receive_cq = qp->receive_cq->handle,
                               .cookie = request.user_handle,
                               .capacity = asked,
                               .type = type,
                               .signal_all = request.sq_sig_all,
                               .srq = has_srq ? SrqHandle{request.srq_handle} : abi::kNoSrq};
  abi::Reply reply =
      context.link.Call(creation, std::array{context.ring_memory.RangeOf(qp->memory)});
  if (reply.error == 0 && qp->type == QpType::kRc) {
    if (context.direct) AddDirectPath(*qp, creation, reply.qpn);
    if (context.card) reply.error = BorrowQueues(*qp, reply.qpn);
  }

  const std::scoped_lock lock(context.mutex);
  if (reply.error != 0) {
    EraseQp(context, qp->handle);
    return reply.error;
  }
  qp->qpn = reply.qpn;
  response.qp_handle = Raw(qp->handle);
  response.qpn = Raw(qp->qpn);
  SetCapacity(response, *qp);
  provider_response = {.rq_mi = has_srq ? mminfo{} : NextWorkQueueStub(context.stubs),
                       .sq_mi = NextWorkQueueStub(context.stubs)};
  return 0;
}

}  // namespace

int CreateQp(const Command& command) {
  // After its first field, the plain command is the start of the extended one.
  auto request =
      command.Request<ib_uverbs_ex_create_qp>(offsetof(ib_uverbs_create_qp, user_handle));
  request.comp_mask = request.create_flags = 0;
  ib_uverbs_create_qp_resp response{};
  rxe_create_qp_resp provider_response{};
  const int error = Create(command.context, request, response, provider_response);
  return error != 0 ? error : command.Respond(response, provider_response);
}

int CreateQpExtended(const Command& command) {
  ib_uverbs_create_qp_resp base{};
  rxe_create_qp_resp provider_response{};
  if (const int error = Create(command.context, command.Request<ib_uverbs_ex_create_qp>(), base,
                               provider_response))
    return error;
  ib_uverbs_ex_create_qp_resp response{};
  response.base = base;
  response.response_length = sizeof response;
  return command.Respond(response, provider_response);
}

int ModifyQp(const Command& command) {
  const auto request = command.Request<ib_uverbs_modify_qp>();
  const abi::ModifyQp change{QpHandle{request.qp_handle}, request.attr_mask, FromKernel(request)};
  Qp* qp = FindIn(command.context, command.context.qps, request.qp_handle);
  if (qp == nullptr) return EINVAL;
  if (qp->direct != nullptr) direct::DirectContext::Shut(*qp->direct);
  const int error = command.context.link.Call(change).error;
  if (qp->direct != nullptr)
    direct::DirectContext::Reopen(*qp->direct, error == 0 ? change.mask : 0, change.attributes);
  if (error != 0) return error;
  if (qp->lent != nullptr)
    command.context.card->OnModified(*qp->lent, change.mask, change.attributes);
  if (change.mask & abi::qp_mask::kState) {
    qp->state = change.attributes.state;
    if (qp->state == QpState::kReset) PurgeCompletions(*qp);
  }
  qp->was_connected |= qp->state == QpState::kReadyToReceive && qp->type != QpType::kUd;
  return 0;
}

int QueryQp(const Command& command) {
  const uint32_t handle = command.Request<ib_uverbs_query_qp>().qp_handle;
  const Qp* qp = FindIn(command.context, command.context.qps, handle);
  if (qp == nullptr) return EINVAL;
  const abi::Reply reply = command.context.link.Call(abi::QueryQp{QpHandle{handle}});
  if (reply.error != 0) return reply.error;
  ib_uverbs_query_qp_resp response{};
  ToKernel(reply.attributes, response);
  SetCapacity(response, *qp);
  response.sq_sig_all = qp->signal_all ? 1 : 0;
  return command.Respond(response);
}

int DestroyQp(const Command& command) {
  Context& context = command.context;
  const QpHandle handle{command.Request<ib_uverbs_destroy_qp>().qp_handle};
  Qp* doomed = FindIn(context, context.qps, Raw(handle));
  if (doomed == nullptr) return ENOENT;
  if (doomed->direct != nullptr) direct::DirectContext::Shut(*doomed->direct);
  if (context.card) context.card->Remove(std::exchange(doomed->lent, nullptr));
  const abi::Reply reply = context.CallToDestroy(abi::DestroyQp{handle});
  if (reply.error != 0) return reply.error;
  context.page->carried.requests += doomed->header->carried.requests;
  context.page->carried.bytes += doomed->header->carried.bytes;
  if (doomed->direct != nullptr) {
    context.direct->Remove(doomed->direct);
    context.direct->Remove(doomed->offers);
  }
  PurgeCompletions(*doomed);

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
