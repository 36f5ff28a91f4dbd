#include "tests/mlx5/card/requester.h"

#include <utility>

#include "tests/mlx5/card/cqes.h"
#include "tests/mlx5/card/memory.h"
#include "tests/mlx5/card/wqes.h"

namespace freeflow::model {
namespace {

constexpr uint8_t kRetryForEver = 7;
constexpr uint32_t kMaxMessageBytes = 1U << 30;

// The codes step by halves of a power of two: 10, 20, 30, 40, 60, 80, 120 microseconds and so on.
Clock::duration RnrDelay(uint8_t code) {
  const int step = code == 0 ? 32 : code;
  return std::chrono::microseconds(step == 1 ? 10 : (step % 2 == 0 ? 10 : 15) << (step / 2));
}

bool Fetches(uint8_t opcode) {
  return opcode == MLX5_OPCODE_RDMA_READ || opcode == MLX5_OPCODE_ATOMIC_CS ||
         opcode == MLX5_OPCODE_ATOMIC_FA;
}

void Finish(Qp& qp, uint8_t syndrome) {
  CompleteSend(qp, *std::exchange(qp.run.send, std::nullopt), syndrome);
  if (syndrome != 0) FailQp(qp);
}

// False if the card refuses.
bool RunUmr(Qp& qp, const Send& send) {
  const auto found = qp.context->mkeys.find(be32toh(send.header.immediate) >> 8);
  if (found == qp.context->mkeys.end()) return false;
  Mkey& window = found->second;
  const uint8_t flags = send.umr.flags;
  if (window.window_type == 0 || window.pd != qp.pd ||
      ((flags & MLX5_WQE_UMR_CTRL_FLAG_CHECK_FREE) != 0 && !window.is_free) ||
      ((flags & MLX5_WQE_UMR_CTRL_FLAG_CHECK_QPN) != 0 && window.qpn != qp.qpn))
    return false;
  Mkey bound = send.window;
  bound.key |= found->first << 8;
  bound.pd = window.pd;
  bound.window_type = window.window_type;
  window = bound;
  return true;
}

// Returns a syndrome.
uint8_t CheckSend(const Qp& qp, const Send& send) {
  const Header& header = send.header;
  if (Fetches(header.opcode) && qp.type != IBV_QPT_RC) return MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
  const uint32_t mtu = 128U << qp.context->card->FindPort(qp.run.attributes.port_num)->mtu;
  return header.message_bytes > (qp.type == IBV_QPT_UD ? mtu : kMaxMessageBytes)
             ? MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR
             : 0;
}

void Advance(Qp& qp) {
  Qp::Run& run = qp.run;
  run.attributes.sq_psn = (run.attributes.sq_psn + 1) & kPsnMask;
  run.retries = run.rnr_retries = 0;
  if (run.send->header.is_last()) return Finish(qp, 0);
  run.send->header.offset += kBurstBytes;
}

void SendBurst(Wire& wire, Qp& qp, Clock::time_point now) {
  Qp::Run& run = qp.run;
  const Send& send = *run.send;
  Packet packet{send.header, send.inline_bytes};
  Header& header = packet.header;
  header.psn = run.attributes.sq_psn;
  if (!send.sges.empty() && !Fetches(header.opcode)) {
    packet.payload.resize(header.burst_bytes());
    if (!Gather(qp, send.sges, header.offset, packet.payload))
      return Finish(qp, MLX5_CQE_SYNDROME_LOCAL_PROT_ERR);
  }
  const bool datagram = qp.type == IBV_QPT_UD;
  datagram ? header.from_qpn = qp.qpn : header.to_qpn = run.attributes.dest_qp_num;
  wire.Transmit(qp, datagram ? send.path : run.path, std::move(packet));
  if (qp.type != IBV_QPT_RC) return Advance(qp);
  run.awaits_reply = true;
  if (run.attributes.timeout != 0)
    run.resend_at = now + std::chrono::nanoseconds(4096LL << run.attributes.timeout);
}

}  // namespace

bool RunRequester(Wire& wire, Qp& qp, Clock::time_point now) {
  Qp::Run& run = qp.run;
  if (qp.state() == IBV_QPS_ERR) Flush(qp);
  if (qp.state() != IBV_QPS_RTS) return false;
  if (now >= run.resend_at) {
    run.resend_at = Clock::time_point::max();
    if (std::exchange(run.awaits_reply, false) && run.retries++ == run.attributes.retry_cnt) {
      Finish(qp, MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR);
      return false;
    }
  }
  if (run.awaits_reply || run.resend_at != Clock::time_point::max()) return false;
  if (!run.send) run.send = TakeSend(qp);
  if (!run.send) return false;
  if (run.send->header.opcode == MLX5_OPCODE_NOP) {
    Finish(qp, 0);
  } else if (run.send->header.opcode == MLX5_OPCODE_UMR) {
    Finish(qp, RunUmr(qp, *run.send) ? 0 : MLX5_CQE_SYNDROME_MW_BIND_ERR);
  } else if (const uint8_t syndrome = CheckSend(qp, *run.send)) {
    Finish(qp, syndrome);
  } else {
    SendBurst(wire, qp, now);
  }
  return true;
}

void OnReply(Qp& qp, const Packet& reply, Clock::time_point now) {
  Qp::Run& run = qp.run;
  const Header& header = reply.header;
  if (qp.state() != IBV_QPS_RTS || !run.awaits_reply || header.psn != run.attributes.sq_psn) return;
  run.awaits_reply = false;
  run.resend_at = Clock::time_point::max();
  if (header.kind == Header::Kind::kNak) return Finish(qp, header.code);
  if (header.kind == Header::Kind::kRnrNak) {
    if (run.attributes.rnr_retry != kRetryForEver && run.rnr_retries++ == run.attributes.rnr_retry)
      return Finish(qp, MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR);
    run.retries = 0;
    run.resend_at = now + RnrDelay(header.code);
    return;
  }
  if (!Scatter(qp, qp.pd, run.send->sges, run.send->header.offset, reply.payload))
    return Finish(qp, MLX5_CQE_SYNDROME_LOCAL_PROT_ERR);
  Advance(qp);
}

}  // namespace freeflow::model
