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

  void Harvest() override;
  void Arm(uint32_t bits) override;

 private:
  struct User {
    LentQp* qp = nullptr;
    uint32_t queues = 0;
  };

  const mlx5_cqe64* Peek() const;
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

}  // namespace freeflow::ffl::card
