// The commands about QPs and address handles.
#include <rdma/mlx5-abi.h>

#include <thread>

#include "tests/mlx5/card/command.h"
#include "tests/mlx5/card/cqes.h"

namespace freeflow::model {
namespace {

// How long the kernel waits for a neighbour that does not answer.
constexpr auto kResolveTimeout = std::chrono::seconds(1);

// Returns an errno value, or 0. On Ethernet the peer's MAC address is found now, and never again.
int Resolve(Command& command, Path& path) {
  const Card& card = *command.context.card;
  const Port* port = card.FindPort(path.port);
  if (port == nullptr || (!path.global && !card.state().infiniband)) return EINVAL;
  if (path.global && !port->gids.contains(path.gid_index)) return ENODATA;
  if (card.state().infiniband) return 0;
  if (const auto mac = command.engine.wire().ResolveMac(path.to.gid); mac && port->active) {
    path.to.link_address = *mac;
    return 0;
  }
  command.lock.unlock();
  std::this_thread::sleep_for(kResolveTimeout);
  command.lock.lock();
  return ETIMEDOUT;
}

int CreateAddressHandle(Command& command) {
  const ib_uverbs_ah_attr request = command.Read<ib_uverbs_create_ah>().attr;
  Path path{request.port_num,
            request.grh.sgid_index,
            request.is_global != 0,
            {request.dlid, std::to_array(request.grh.dgid)}};
  if (const int error = Resolve(command, path)) return error;
  Context& context = command.context;
  const uint32_t handle = ++context.last_handle;
  context.address_handles[handle] = context.card->ReferToGid(path.port, path.gid_index);
  mlx5_ib_create_ah_resp driver{sizeof driver};
  for (int i = 0; i < ETH_ALEN; ++i) driver.dmac[i] = path.to.link_address >> (40 - 8 * i);
  return command.Reply(ib_uverbs_create_ah_resp{handle}, driver);
}

int DestroyAddressHandle(Command& command) {
  return command.context.address_handles.erase(command.Read<uint32_t>()) == 0 ? EINVAL : 0;
}

int CreateQp(Command& command) {
  const auto request = command.Read<ib_uverbs_create_qp>();
  const auto driver = command.Read<mlx5_ib_create_qp>();
  Context& context = command.context;
  const uint32_t qpn = context.card->TakeQpn();
  const auto* buffer = PointerTo<std::byte>(driver.buf_addr);
  const auto* records = PointerTo<uint32_t>(driver.db_addr);
  // The receive queue comes first in the buffer.
  Qp& qp =
      context.qps[qpn] = {.context = &context,
                          .user_handle = request.user_handle,
                          .qpn = qpn,
                          .user_index = driver.uidx,
                          .pd = request.pd_handle,
                          .type = request.qp_type,
                          .scatters_to_cqe = (driver.flags & MLX5_QP_FLAG_SCATTER_CQE) != 0,
                          .send_cq = &context.cqs.at(request.send_cq_handle),
                          .receive_cq = &context.cqs.at(request.recv_cq_handle),
                          .own_receives = {.entries = buffer,
                                           .count = driver.rq_wqe_count,
                                           .entry_bytes = 1U << driver.rq_wqe_shift,
                                           .record = records + MLX5_RCV_DBR,
                                           .pd = request.pd_handle},
                          .sends = {buffer + (size_t{driver.rq_wqe_count} << driver.rq_wqe_shift),
                                    size_t{driver.sq_wqe_count} * MLX5_SEND_WQE_BB},
                          .send_record = records + MLX5_SND_DBR};
  qp.receives = request.is_srq != 0 ? &context.srqs.at(request.srq_handle) : &qp.own_receives;
  // The provider's array has four entries for each page, of which the first two are in use.
  const uint32_t bell = qpn % (context.doorbell_pages.size() * kRegistersPerPage);
  qp.doorbell_register = bell;
  return command.Reply(
      ib_uverbs_create_qp_resp{qpn, qpn, request.max_send_wr, request.max_recv_wr,
                               request.max_send_sge, request.max_recv_sge, request.max_inline_data},
      mlx5_ib_create_qp_resp{bell / kRegistersPerPage * 4 + bell % kRegistersPerPage});
}

struct Masks {
  uint32_t required = 0;
  uint32_t optional = 0;
};

// As `qp_state_table` in the kernel's verbs.c, less alternate paths and SQD. None if there is no
// such transition.
std::optional<Masks> MasksOf(uint8_t type, uint8_t from, uint8_t to) {
  const uint32_t rc = type == IBV_QPT_RC ? ~0U : 0;
  const uint32_t connected = type == IBV_QPT_UD ? 0 : ~0U;
  const uint32_t rights = type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
  const uint32_t initial = IBV_QP_PKEY_INDEX | IBV_QP_PORT | rights;
  const uint32_t live = rights | (rc & IBV_QP_MIN_RNR_TIMER);
  if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) return Masks{};
  if (to == IBV_QPS_INIT && from == IBV_QPS_RESET) return Masks{initial};
  if (to == IBV_QPS_INIT && from == to) return Masks{0, initial};
  if (to == IBV_QPS_RTR && from == IBV_QPS_INIT) {
    return Masks{(connected & (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)) |
                     (rc & (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)),
                 rights | IBV_QP_PKEY_INDEX};
  }
  if (to == IBV_QPS_RTS && from == IBV_QPS_RTR) {
    return Masks{IBV_QP_SQ_PSN | (rc & (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                        IBV_QP_MAX_QP_RD_ATOMIC)),
                 live};
  }
  return to == IBV_QPS_RTS && from == to ? std::optional(Masks{0, live}) : std::nullopt;
}

void Merge(const ib_uverbs_modify_qp& request, ib_uverbs_modify_qp& attributes) {
  const auto take = [&](uint32_t bit, auto field) {
    if ((request.attr_mask & bit) != 0) attributes.*field = request.*field;
  };
  using Attributes = ib_uverbs_modify_qp;
  take(IBV_QP_STATE, &Attributes::qp_state);
  take(IBV_QP_PORT, &Attributes::port_num);
  take(IBV_QP_PKEY_INDEX, &Attributes::pkey_index);
  take(IBV_QP_QKEY, &Attributes::qkey);
  take(IBV_QP_ACCESS_FLAGS, &Attributes::qp_access_flags);
  take(IBV_QP_DEST_QPN, &Attributes::dest_qp_num);
  take(IBV_QP_RQ_PSN, &Attributes::rq_psn);
  take(IBV_QP_SQ_PSN, &Attributes::sq_psn);
  take(IBV_QP_MIN_RNR_TIMER, &Attributes::min_rnr_timer);
  take(IBV_QP_TIMEOUT, &Attributes::timeout);
  take(IBV_QP_RETRY_CNT, &Attributes::retry_cnt);
  take(IBV_QP_RNR_RETRY, &Attributes::rnr_retry);
  attributes.rq_psn &= kPsnMask;
  attributes.sq_psn &= kPsnMask;
}

int ModifyQp(Command& command) {
  const auto request = command.Read<ib_uverbs_modify_qp>();
  const uint32_t mask = request.attr_mask;
  Card& card = *command.context.card;
  Qp& qp = command.context.qps.at(request.qp_handle);
  const uint8_t to = (mask & IBV_QP_STATE) != 0 ? request.qp_state : qp.state();
  const std::optional<Masks> masks = MasksOf(qp.type, qp.state(), to);
  if (!masks || (mask & masks->required) != masks->required ||
      (mask & ~(IBV_QP_STATE | masks->required | masks->optional)) != 0 ||
      std::max(request.max_rd_atomic, request.max_dest_rd_atomic) > 16)
    return EINVAL;
  if ((mask & IBV_QP_PORT) != 0) {
    const Port* port = card.FindPort(request.port_num);
    if (port == nullptr || request.pkey_index >= port->pkeys.size()) return EINVAL;
  }
  if ((mask & IBV_QP_AV) != 0) {
    const ib_uverbs_qp_dest& peer = request.dest;
    Path path{
        peer.port_num, peer.sgid_index, peer.is_global != 0, {peer.dlid, std::to_array(peer.dgid)}};
    if (const int error = Resolve(command, path)) return error;
    qp.run.path = path;
    if (path.global) qp.run.gid_reference = card.ReferToGid(path.port, path.gid_index);
  }
  if (to == IBV_QPS_ERR) FailQp(qp);
  if (to == IBV_QPS_RESET) {
    qp.run = {};
    qp.own_receives.taken = 0;
  }
  Merge(request, qp.run.attributes);
  command.engine.Wake(qp);
  return 0;
}

int DestroyQp(Command& command) {
  Context& context = command.context;
  const auto qp = context.qps.extract(command.Read<ib_uverbs_destroy_qp>().qp_handle);
  context.card->ReleaseQpn(qp.key());
  return command.Reply(ib_uverbs_destroy_qp_resp{context.events->Forget(qp.mapped().user_handle)});
}

}  // namespace

Handlers QpHandlers() {
  return {{IB_USER_VERBS_CMD_CREATE_AH, CreateAddressHandle},
          {IB_USER_VERBS_CMD_DESTROY_AH, DestroyAddressHandle},
          {IB_USER_VERBS_CMD_CREATE_QP, CreateQp},
          {IB_USER_VERBS_CMD_MODIFY_QP, ModifyQp},
          {IB_USER_VERBS_CMD_DESTROY_QP, DestroyQp}};
}

}  // namespace freeflow::model
