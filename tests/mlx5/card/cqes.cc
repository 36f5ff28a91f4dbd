#include "tests/mlx5/card/cqes.h"

#include <atomic>
#include <cstring>
#include <utility>

#include "tests/mlx5/card/wqes.h"

namespace freeflow::model {
namespace {

constexpr uint32_t kIndexMask = 0xffffff;
constexpr uint8_t kSolicited = 2;  // as mlx5dv_get_cqe_se() reads it

mlx5_cqe64 NewCqe(const Qp& qp, uint16_t wqe_index, uint8_t top_byte = 0xa5) {
  mlx5_cqe64 cqe;
  std::memset(&cqe, 0xa5, sizeof cqe);
  cqe.srqn_uidx = htobe32(0xa5000000 | qp.user_index);
  cqe.sop_drop_qpn = htobe32(uint32_t{top_byte} << 24 | qp.qpn);
  cqe.wqe_counter = htobe16(wqe_index);
  return cqe;
}

void SetSyndrome(mlx5_cqe64& cqe, uint8_t syndrome) {
  reinterpret_cast<uint8_t*>(&cqe)[offsetof(mlx5_err_cqe, syndrome)] = syndrome;
}

void Fire(Cq& cq) {
  cq.fired = std::exchange(cq.armed, std::nullopt);
  if (cq.channel) cq.channel->Raise(cq.user_handle);
}

void Push(Context& context, Cq& cq, const mlx5_cqe64& cqe, uint8_t opcode, uint8_t flags = 0) {
  const size_t size = cq.entries.size();
  if (cq.overrun) return;
  if (((cq.produced - be32toh(*cq.record)) & kIndexMask) >= size) {
    cq.overrun = true;
    return context.events->Raise(cq.user_handle, IBV_EVENT_CQ_ERR);
  }
  mlx5_cqe64& entry = cq.entries[cq.produced % size];
  std::memcpy(&entry, &cqe, offsetof(mlx5_cqe64, op_own));
  std::atomic_ref(entry.op_own).store(opcode << 4 | flags | (cq.produced / size & 1));
  ++cq.produced;
  const bool is_urgent = (flags & kSolicited) != 0 || opcode >= MLX5_CQE_REQ_ERR;
  if (is_urgent) cq.last_solicited = cq.produced;
  if (cq.armed && (is_urgent || !cq.wants_solicited)) Fire(cq);
}

uint8_t ResponderOpcodeOf(const Header& message) {
  switch (message.opcode) {
    case MLX5_OPCODE_RDMA_WRITE_IMM:
      return MLX5_CQE_RESP_WR_IMM;
    case MLX5_OPCODE_SEND_IMM:
      return MLX5_CQE_RESP_SEND_IMM;
    case MLX5_OPCODE_SEND_INVAL:
      return MLX5_CQE_RESP_SEND_INV;
    default:
      return MLX5_CQE_RESP_SEND;
  }
}

}  // namespace

void CompleteSend(Qp& qp, const Send& send, uint8_t syndrome) {
  if (syndrome == 0 && !send.signalled) return;
  mlx5_cqe64 cqe = NewCqe(qp, send.index, send.header.opcode);
  if (syndrome != 0) {
    SetSyndrome(cqe, syndrome);
  } else if (send.header.opcode == MLX5_OPCODE_RDMA_READ) {
    cqe.byte_cnt = htobe32(send.header.message_bytes);
  }
  Push(*qp.context, *qp.send_cq, cqe, syndrome == 0 ? MLX5_CQE_REQ : MLX5_CQE_REQ_ERR);
}

void FailReceive(Qp& qp, const Receive& receive, uint8_t syndrome) {
  mlx5_cqe64 cqe = NewCqe(qp, receive.index);
  SetSyndrome(cqe, syndrome);
  Push(*qp.context, *qp.receive_cq, cqe, MLX5_CQE_RESP_ERR);
}

void CompleteReceive(Qp& qp, const Receive& receive, const Header& message, uint32_t length,
                     std::span<const std::byte> scattered) {
  constexpr uint32_t kWithGrh = 1 << 28;
  const uint8_t opcode = ResponderOpcodeOf(message);
  mlx5_cqe64 cqe = NewCqe(qp, receive.index);
  cqe.byte_cnt = htobe32(length);
  if (opcode != MLX5_CQE_RESP_SEND) cqe.imm_inval_pkey = message.immediate;
  if (qp.type == IBV_QPT_UD) {
    cqe.flags_rqpn = htobe32((message.global ? kWithGrh : 0) | message.from_qpn);
    if (qp.context->card->state().infiniband) cqe.slid = htobe16(message.from.link_address);
  }
  std::ranges::copy(scattered, reinterpret_cast<std::byte*>(&cqe));
  Push(*qp.context, *qp.receive_cq, cqe, opcode,
       (scattered.empty() ? 0 : MLX5_INLINE_SCATTER_32) | (message.solicited ? kSolicited : 0));
}

void Arm(Context& context, uint64_t doorbell) {
  const auto found = context.cqs.find(doorbell & kIndexMask);
  if (found == context.cqs.end()) return;
  Cq& cq = found->second;
  // The number changes when the program reads an event, so this one came before that.
  const uint8_t sequence = doorbell >> 60 & 3;
  if (cq.fired == sequence) return;
  cq.armed = sequence;
  cq.wants_solicited = (doorbell >> 32 & MLX5_CQ_DB_REQ_NOT_SOL) != 0;
  const std::optional<uint32_t> end = cq.wants_solicited ? cq.last_solicited : cq.produced;
  if (end && ((*end - (doorbell >> 32) - 1) & kIndexMask) < cq.entries.size()) Fire(cq);
}

void FailQp(Qp& qp) {
  if (std::exchange(qp.run.attributes.qp_state, IBV_QPS_ERR) == IBV_QPS_ERR) return;
  qp.run.resend_at = Clock::time_point::max();
  Flush(qp);
  if (qp.receives->is_shared)
    qp.context->events->Raise(qp.user_handle, IBV_EVENT_QP_LAST_WQE_REACHED);
}

void Flush(Qp& qp) {
  Qp::Run& run = qp.run;
  for (; run.send || (run.send = TakeSend(qp)); run.send.reset())
    CompleteSend(qp, *run.send, MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
  for (; run.receive || (run.receive = TakeReceive(qp.own_receives)); run.receive.reset())
    FailReceive(qp, *run.receive, MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
}

}  // namespace freeflow::model
