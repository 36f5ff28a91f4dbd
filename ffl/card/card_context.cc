#include "ffl/card/card_context.h"

#include "ffl/runtime/diagnostics.h"

namespace freeflow::ffl::card {

std::unique_ptr<CardContext> CardContext::Open(Attachment& attachment,
                                               direct::RaiseEvent raise_event) {
  if (attachment.link.Call(abi::BorrowQueues{}).error != 0) return nullptr;
  return std::unique_ptr<CardContext>(new CardContext(attachment, raise_event));
}

void CardContext::FetchLkey(RegionHandle handle, VirtualKey key) {
  keys_.AddRegion(key, PhysicalKey{Raw(attachment_.link.Call(abi::FetchLkey{handle}).key)});
}

void CardContext::AddRegion(RegionHandle handle, VirtualKey key) {
  const std::scoped_lock lock(mutex_);
  FetchLkey(handle, regions_[handle] = key);
}

void CardContext::RemoveRegion(RegionHandle handle) {
  const std::scoped_lock lock(mutex_);
  if (const auto removed = regions_.extract(handle)) keys_.RemoveRegion(removed.mapped());
}

direct::Completions* CardContext::AddCq(abi::CompletionRingReader& ring, abi::CqHeader& header,
                                        void* cookie) {
  auto cq = std::make_unique<Cq>(ring, header, cookie, raise_event_);
  direct::Completions* completions = &cq->completions;
  const std::scoped_lock lock(mutex_);
  cqs_[completions] = std::move(cq);
  return completions;
}

void CardContext::Remove(direct::Completions* cq) {
  const std::scoped_lock lock(mutex_);
  cqs_.erase(cq);
}

int CardContext::AddQp(const LentQp::Setting& setting, LentQp*& added) {
  const std::scoped_lock lock(mutex_);
  added = &qps_.try_emplace(setting.handle, setting).first->second;
  if (const int error = loan_ ? 0 : Loan::Open(attachment_.link, loan_)) return error;
  return loan_ ? loan_->Add(*added) : 0;
}

void CardContext::Remove(LentQp* qp) {
  if (qp == nullptr) return;
  const std::scoped_lock lock(mutex_);
  if (loan_) loan_->Remove(*qp);
  qps_.erase(QpHandle{qp->setting().handle});
}

void CardContext::OnModified(LentQp& qp, uint32_t mask, const abi::QpAttributes& attributes) {
  const std::scoped_lock lock(mutex_);
  if (mask & abi::qp_mask::kPeerQpn) qp.SetPeer(attributes.peer_qpn);
  if (qp.Review()) loan_->Watch(qp);
  if ((mask & abi::qp_mask::kState) != 0 && attributes.state == QpState::kReset) qp.Discard();
}

void CardContext::Detach() {
  const std::scoped_lock lock(mutex_);
  loan_.reset();
}

void CardContext::Attach() {
  const std::scoped_lock lock(mutex_);
  loan_.reset();
  keys_.Clear();
  for (const auto& [handle, key] : regions_) FetchLkey(handle, key);
  int error = qps_.empty() ? 0 : Loan::Open(attachment_.link, loan_);
  for (auto& [handle, qp] : qps_) {
    if (loan_ && error == 0) error = loan_->Add(qp);
    // A QP that is routed now may have requests that no doorbell was rung for.
    abi::MarkDoorbell(*attachment_.page, abi::DoorbellOf(handle));
  }
  attachment_.WakeRouter();
  if (error != 0)
    Warn("cannot map the card's queues, so RC connections will fail; see `ulimit -v`");
}

}  // namespace freeflow::ffl::card
