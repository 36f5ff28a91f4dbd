// One of the card's CQs, as a source of a program's CQ.
#pragma once

#include <unordered_map>

#include "ffl/card/lent_qp.h"

namespace freeflow::ffl::card {

// The caller holds the lock of the program's CQ.
class LentCq final : public direct::CompletionSource {
 public:
  LentCq(abi::CardPage& page, const abi::CardCq& layout, const PrivateFd& arming);

  // A QP that has both its queues here is added twice. The second is false if that was the last.
  void Add(PhysicalQpn qpn, LentQp& qp);
  bool Remove(PhysicalQpn qpn);

  Taken Take(std::span<abi::WorkCompletion> out) override;
  void Arm(uint32_t bits) override;

 private:
  static constexpr uint32_t kIndexMask = 0xffffff;

  struct User {
    LentQp* qp = nullptr;
    uint32_t queues = 0;
  };

  void FindUser(uint32_t qpn);

  const std::byte* ring_;  // where the first CQE is; a larger entry ends with it
  uint32_t entries_;
  uint32_t entry_bytes_;
  uint32_t consumed_;
  uint32_t recent_qpn_ = 0;
  LentQp* recent_ = nullptr;
  abi::CardCqRecord& record_;
  const PrivateFd& arming_;
  std::unordered_map<PhysicalQpn, User> users_;
};

[[gnu::always_inline]] inline LentCq::Taken LentCq::Take(std::span<abi::WorkCompletion> out) {
  constexpr uint8_t kSolicited = 2;  // as mlx5dv_get_cqe_se() reads it
  Taken taken;
  while (taken.count != out.size()) {
    const uint32_t index = consumed_;
    const auto& cqe =
        *reinterpret_cast<const mlx5_cqe64*>(ring_ + size_t{index & (entries_ - 1)} * entry_bytes_);
    // The owner bit changes with each lap.
    const uint8_t state =
        __atomic_load_n(&cqe.op_own, __ATOMIC_ACQUIRE) ^ ((index & entries_) != 0);
    if ((state & MLX5_CQE_OWNER_MASK) != 0 || state >> 4 == MLX5_CQE_INVALID) break;
    if (const uint32_t qpn = be32toh(cqe.sop_drop_qpn) & kIndexMask; qpn != recent_qpn_)
        [[unlikely]]
      FindUser(qpn);
    if (recent_ != nullptr && recent_->OnCqe(cqe, state >> 4, out[taken.count])) {
      ++taken.count;
      if (state >> 4 != MLX5_CQE_REQ)
        taken.is_urgent |= state >> 4 >= MLX5_CQE_REQ_ERR || (state & kSolicited) != 0;
    }
    consumed_ = index + 1;
    abi::StoreRelease(record_.consumed, htobe32((index + 1) & kIndexMask));
  }
  return taken;
}

}  // namespace freeflow::ffl::card
