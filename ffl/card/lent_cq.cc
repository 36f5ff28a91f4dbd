#include "ffl/card/lent_cq.h"

namespace freeflow::ffl::card {
namespace {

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

void LentCq::Arm(uint32_t bits) {
  const uint64_t ring = 1;
  if (record_.wanted.fetch_or(bits) == 0) Syscall(SYS_write, arming_.get(), &ring, sizeof ring);
}

}  // namespace freeflow::ffl::card
