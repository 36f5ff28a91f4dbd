// The commands about PDs, regions, windows, CQs and SRQs.
#include <rdma/mlx5-abi.h>

#include <algorithm>
#include <bit>

#include "tests/mlx5/card/command.h"
#include "tests/mlx5/card/memory.h"
#include "tests/mlx5/card/pins.h"

namespace freeflow::model {
namespace {

template <typename Table, typename Predicate>
bool AnyOf(const Table& table, Predicate holds) {
  return std::ranges::any_of(table, [&](const auto& entry) { return holds(entry.second); });
}

int AllocatePd(Command& command) {
  const uint32_t pd = *command.context.pds.insert(++command.context.last_handle).first;
  return command.Reply(ib_uverbs_alloc_pd_resp{pd}, mlx5_ib_alloc_pd_resp{pd});
}

int DeallocatePd(Command& command) {
  Context& context = command.context;
  const uint32_t pd = command.Read<ib_uverbs_dealloc_pd>().pd_handle;
  const auto uses = [pd](const auto& object) { return object.pd == pd; };
  if (AnyOf(context.mkeys, uses) || AnyOf(context.qps, uses) || AnyOf(context.srqs, uses))
    return EBUSY;
  return context.pds.erase(pd) == 0 ? EINVAL : 0;
}

int RegisterMemory(Command& command) {
  const auto request = command.Read<ib_uverbs_reg_mr>();
  const uint32_t access = request.access_flags;
  const bool peer_writes = (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
  if ((request.start ^ request.hca_va) % 4096 != 0 ||
      (peer_writes && (access & IBV_ACCESS_LOCAL_WRITE) == 0))
    return EINVAL;
  const CardState card = command.context.card->state();
  command.lock.unlock();
  const int error = Pin(card, request.start, request.length, access);
  command.lock.lock();
  if (error != 0) return error;
  const uint32_t key = AddMkey(command.context, {.pd = request.pd_handle,
                                                 .access = access,
                                                 .start = request.hca_va,
                                                 .length = request.length,
                                                 .target = request.start,
                                                 .pin = HoldMapping(request.start)});
  return command.Reply(ib_uverbs_reg_mr_resp{key >> 8, key, key});
}

int AllocateWindow(Command& command) {
  const auto request = command.Read<ib_uverbs_alloc_mw>();
  const uint32_t key = AddMkey(
      command.context, {.pd = request.pd_handle, .window_type = request.mw_type, .is_free = true});
  return command.Reply(ib_uverbs_alloc_mw_resp{key >> 8, key});
}

int DestroyMkey(Command& command) {
  return command.context.mkeys.erase(command.Read<uint32_t>()) == 0 ? EINVAL : 0;
}

int CreateChannel(Command& command) {
  const int descriptor = command.make_file(sizeof(ib_uverbs_comp_event_desc))->descriptor;
  return command.Reply(ib_uverbs_create_comp_channel_resp{static_cast<uint32_t>(descriptor)});
}

int CreateCq(Command& command) {
  const auto request = command.Read<ib_uverbs_create_cq>();
  const auto driver = command.Read<mlx5_ib_create_cq>();
  const uint32_t size = std::bit_ceil(request.cqe + 1);
  if (driver.cqe_size != sizeof(mlx5_cqe64) || size > 1 << 22) return EINVAL;
  const uint32_t cqn = ++command.context.last_handle;
  command.context.cqs[cqn] = {request.user_handle,
                              command.find_file(request.comp_channel),
                              {PointerTo<mlx5_cqe64>(driver.buf_addr), size},
                              PointerTo<uint32_t>(driver.db_addr)};
  return command.Reply(ib_uverbs_create_cq_resp{cqn, size - 1}, mlx5_ib_create_cq_resp{cqn});
}

int DestroyCq(Command& command) {
  Context& context = command.context;
  const uint32_t cqn = command.Read<ib_uverbs_destroy_cq>().cq_handle;
  const Cq& cq = context.cqs.at(cqn);
  if (AnyOf(context.qps, [&](const Qp& qp) { return qp.send_cq == &cq || qp.receive_cq == &cq; }))
    return EBUSY;
  command.Reply(ib_uverbs_destroy_cq_resp{cq.channel ? cq.channel->Forget(cq.user_handle) : 0,
                                          context.events->Forget(cq.user_handle)});
  context.cqs.erase(cqn);
  return 0;
}

int CreateSrq(Command& command) {
  const auto request = command.Read<ib_uverbs_create_srq>();
  const auto driver = command.Read<mlx5_ib_create_srq>();
  const uint32_t entry_bytes = std::bit_ceil(std::max(32U, 16 * (request.max_sge + 1)));
  if (request.max_wr >= 32768 || entry_bytes > 512) return EINVAL;
  const uint32_t srqn = ++command.context.last_handle;
  const ReceiveQueue& srq =
      command.context.srqs[srqn] = {.entries = PointerTo<std::byte>(driver.buf_addr),
                                    .count = std::bit_ceil(request.max_wr + 1),
                                    .entry_bytes = entry_bytes,
                                    .record = PointerTo<uint32_t>(driver.db_addr),
                                    .is_shared = true,
                                    .pd = request.pd_handle};
  return command.Reply(ib_uverbs_create_srq_resp{srqn, srq.count - 1, request.max_sge, srqn},
                       mlx5_ib_create_srq_resp{srqn});
}

int DestroySrq(Command& command) {
  Context& context = command.context;
  const uint32_t srqn = command.Read<ib_uverbs_destroy_srq>().srq_handle;
  if (AnyOf(context.qps, [&](const Qp& qp) { return qp.receives == &context.srqs.at(srqn); }))
    return EBUSY;
  context.srqs.erase(srqn);
  return command.Reply(ib_uverbs_destroy_srq_resp{});
}

}  // namespace

Handlers ObjectHandlers() {
  return {{IB_USER_VERBS_CMD_ALLOC_PD, AllocatePd},
          {IB_USER_VERBS_CMD_DEALLOC_PD, DeallocatePd},
          {IB_USER_VERBS_CMD_REG_MR, RegisterMemory},
          {IB_USER_VERBS_CMD_DEREG_MR, DestroyMkey},
          {IB_USER_VERBS_CMD_ALLOC_MW, AllocateWindow},
          {IB_USER_VERBS_CMD_DEALLOC_MW, DestroyMkey},
          {IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, CreateChannel},
          {IB_USER_VERBS_CMD_CREATE_CQ, CreateCq},
          {IB_USER_VERBS_CMD_DESTROY_CQ, DestroyCq},
          {IB_USER_VERBS_CMD_CREATE_SRQ, CreateSrq},
          {IB_USER_VERBS_CMD_DESTROY_SRQ, DestroySrq}};
}

}  // namespace freeflow::model
