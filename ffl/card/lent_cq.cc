#include "ffl/card/lent_cq.h"

namespace freeflow::ffl::card {
namespace {

constexpr uint32_t kIndexMask = 0xffffff;

std::byte* At(abi::CardPage& page, uint32_t place) {
  return reinterpret_cast<std::byte*>(&page) + place;
}

}  // namespace

LentCq::LentCq(abi::CardPage& page, const abi::CardCq& layout, const PrivateFd& arming)
    : ring_(At(page, layout.ring) + layout.entry_bytes - sizeof(mlx5_cqe64)),
      entries_(layout.entries),
      entry_bytes_(layout.entry_bytes),
      record_(*reinterpret_cast<abi::CardCqRecord*>(At(page, layout.record))),
      arming_(arming) {
  consumed_ = be32toh(record_.consumed);
}

void LentCq::Add(PhysicalQpn qpn, LentQp& qp) {
  User& user = users_[qpn];
  user = {&qp, user.queues + 1};
  FindUser(Raw(qpn));
}

bool LentCq::Remove(PhysicalQpn qpn) {
  if (--users_[qpn].queues == 0) users_.erase(qpn);
  FindUser(Raw(qpn));
  return !users_.empty();
}

[[gnu::noinline]] void LentCq::FindUser(uint32_t qpn) {
  const auto found = users_.find(PhysicalQpn{qpn});
  recent_qpn_ = qpn;
  recent_ = found == users_.end() ? nullptr : found->second.qp;
}

// The owner bit changes with each lap.
[[gnu::always_inline]] inline const mlx5_cqe64* LentCq::Peek() const {
  const auto* cqe = reinterpret_cast<const mlx5_cqe64*>(ring_ + size_t{consumed_ & (entries_ - 1)} *
                                                                    entry_bytes_);
  const uint8_t state = __atomic_load_n(&cqe->op_own, __ATOMIC_ACQUIRE);
  const bool is_new = state >> 4 != MLX5_CQE_INVALID &&
                      (state & MLX5_CQE_OWNER_MASK) == ((consumed_ & entries_) != 0);
  return is_new ? cqe : nullptr;
}

void LentCq::Harvest() {
  const mlx5_cqe64* cqe = Peek();
  if (cqe == nullptr) return;
  do {
    if (const uint32_t qpn = be32toh(cqe->sop_drop_qpn) & kIndexMask; qpn != recent_qpn_)
      FindUser(qpn);
    if (recent_ != nullptr) recent_->OnCqe(*cqe);
    abi::StoreRelease(record_.consumed, htobe32(++consumed_ & kIndexMask));
  } while ((cqe = Peek()) != nullptr);
}

void LentCq::Arm(uint32_t bits) {
  const uint64_t ring = 1;
  if (record_.wanted.fetch_or(bits) == 0) Syscall(SYS_write, arming_.get(), &ring, sizeof ring);
}

}  // namespace freeflow::ffl::card
