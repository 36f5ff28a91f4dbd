// LentQp's completions, but for those of sends that succeed.
#include "ffl/card/lent_qp.h"

namespace freeflow::ffl::card {
namespace {

// As the provider's mlx5_handle_error_cqe().
ibv_wc_status StatusOf(uint8_t syndrome) {
  constexpr std::array<std::pair<uint8_t, ibv_wc_status>, 13> kStatuses = {{
      {MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR, IBV_WC_LOC_LEN_ERR},
      {MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR, IBV_WC_LOC_QP_OP_ERR},
      {MLX5_CQE_SYNDROME_LOCAL_PROT_ERR, IBV_WC_LOC_PROT_ERR},
      {MLX5_CQE_SYNDROME_WR_FLUSH_ERR, IBV_WC_WR_FLUSH_ERR},
      {MLX5_CQE_SYNDROME_MW_BIND_ERR, IBV_WC_MW_BIND_ERR},
      {MLX5_CQE_SYNDROME_BAD_RESP_ERR, IBV_WC_BAD_RESP_ERR},
      {MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR, IBV_WC_LOC_ACCESS_ERR},
      {MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR, IBV_WC_REM_INV_REQ_ERR},
      {MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR, IBV_WC_REM_ACCESS_ERR},
      {MLX5_CQE_SYNDROME_REMOTE_OP_ERR, IBV_WC_REM_OP_ERR},
      {MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR, IBV_WC_RETRY_EXC_ERR},
      {MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR, IBV_WC_RNR_RETRY_EXC_ERR},
      {MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR, IBV_WC_REM_ABORT_ERR},
  }};
  const auto* found =
      std::ranges::find(kStatuses, syndrome, &std::pair<uint8_t, ibv_wc_status>::first);
  return found == kStatuses.end() ? IBV_WC_GENERAL_ERR : found->second;
}

}  // namespace

void LentQp::AlertRouter() const {
  abi::DoorbellPage& page = *of_.attachment.page;
  abi::MarkDoorbell(page, abi::DoorbellOf(of_.handle));
  if (abi::ClaimWakeUp(page) || abi::ClaimOwedWakeUp(page)) of_.attachment.WakeRouter();
}

// The card has none of the sends.
void LentQp::CompleteNextSend(Status status, uint32_t length) {
  const auto& entry = of_.sends.slots().At<abi::SendWqe>(sends_posted_);
  const abi::WorkCompletion completion{.request_id = entry.request_id,
                                       .status = Raw(status),
                                       .opcode = Raw(CompletionOpcodeOf(entry.opcode)),
                                       .length = length,
                                       .qpn = of_.qpn,
                                       .source_qpn = peer_qpn_};
  const bool is_signalled = ((entry.flags | of_.forced_flags) & send_flag::kSignalled) != 0;
  of_.header.sends_retired = ++sends_posted_;
  if (is_signalled || status != Status::kSuccess) of_.send_cq.Complete(completion);
}

void LentQp::FlushReceives() {
  std::atomic<uint32_t>& retired = of_.header.receives_retired;
  if (is_taken_back_) {
    const std::scoped_lock lock(of_.receive_cq.lock());
    receives_posted_ = retired.load();
  }
  while (receives_posted_ == retired && receives_posted_ != of_.receives.produced()) {
    const uint64_t request_id = of_.receives.slots().At<abi::ReceiveWqe>(retired).request_id;
    retired = ++receives_posted_;
    of_.receive_cq.Complete({.request_id = request_id,
                             .status = Raw(Status::kFlushed),
                             .opcode = Raw(CompletionOpcode::kReceive),
                             .qpn = of_.qpn});
  }
}

bool LentQp::OnReceiveCqe(const mlx5_cqe64& cqe, Status status, abi::WorkCompletion& completion) {
  const uint32_t index = of_.header.receives_retired.load(std::memory_order_relaxed);
  if (index == receives_posted_.load(std::memory_order_relaxed)) return false;
  completion = {.request_id = of_.receives.slots().At<abi::ReceiveWqe>(index).request_id,
                .status = Raw(status),
                .opcode = Raw(CompletionOpcode::kReceive),
                .qpn = of_.qpn,
                .source_qpn = peer_qpn_};
  const uint8_t kind = cqe.op_own >> 4;
  if (status == Status::kSuccess) {
    completion.length = be32toh(cqe.byte_cnt);
    link_->received_messages.store(index + 1 - first_receive_, std::memory_order_relaxed);
  }
  if (kind == MLX5_CQE_RESP_WR_IMM || kind == MLX5_CQE_RESP_SEND_IMM) {
    if (kind == MLX5_CQE_RESP_WR_IMM)
      completion.opcode = Raw(CompletionOpcode::kReceiveWriteWithImmediate);
    completion.flags = completion_flag::kWithImmediate;
    completion.immediate = cqe.imm_inval_pkey;
  } else if (kind == MLX5_CQE_RESP_SEND_INV) {
    completion.flags = completion_flag::kWithInvalidate;
    completion.immediate =
        Raw(of_.keys.OnInvalidated(PhysicalKey{be32toh(cqe.imm_inval_pkey)}, *page_));
  }
  of_.header.receives_retired.store(index + 1, std::memory_order_release);
  return true;
}

// The router knows of the failure before the program can ask it for the QP's state.
bool LentQp::OnErrorCqe(const mlx5_cqe64& cqe, abi::WorkCompletion& completion) {
  const auto status =
      static_cast<Status>(StatusOf(reinterpret_cast<const mlx5_err_cqe&>(cqe).syndrome));
  const bool is_send = cqe.op_own >> 4 == MLX5_CQE_REQ_ERR;
  if ((hides_flushes_ && status == Status::kFlushed) || (is_taken_back_ && is_send)) return false;
  if (link_->has_failed.exchange(1) == 0) AlertRouter();
  return is_send ? OnSendCqe(cqe, status, completion) : OnReceiveCqe(cqe, status, completion);
}

}  // namespace freeflow::ffl::card
