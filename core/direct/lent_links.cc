#include "core/direct/lent_links.h"

#include "core/datapath/windows.h"

namespace freeflow {
namespace {

using Orders = abi::CardOrders;

// A library could go on sending to a peer's QP number after that QP has gone. So its own is reset
// or fails while the number is still in quarantine (backends/verbs/qp_quarantine.h).
constexpr Duration kTimeToLeaveFormerPeer = std::chrono::seconds(20);

template <typename Entry>
void Mirror(WorkRingReader<Entry>& ring, uint32_t posted) {
  const uint32_t retired = ring.retired_word().load();
  ring.RetireUpTo(retired);
  ring.TakeUpTo(posted - retired <= ring.capacity() ? posted : retired);
}

// A peer whose message may be stuck sends it again later. Any other needs the receives now.
bool MayPostReceives(const QueuePair& qp) {
  const Pairing& link = qp.link;
  if (link.state == QpState::kReset || link.state == QpState::kError || qp.lent->is_resetting)
    return false;
  if (link.pause.IsUnderWay()) return !link.pause.peer_may_be_stuck && !link.pause.frozen;
  return !qp.context->IsHeld();
}

}  // namespace

void LentLinks::Begin(QueuePair& qp, uint32_t place) {
  if (place == 0) return;
  abi::CardPage* page = qp.context->nic().FindLoan(qp.context->id)->page;
  page->links[Raw(qp.creation.qp)] = place;
  qp.lent = std::make_unique<LentQueues>(
      reinterpret_cast<abi::CardLink*>(reinterpret_cast<std::byte*>(page) + place));
}

void LentLinks::End(QueuePair& qp) {
  if (!qp.lent) return;
  cuts_.Remove(qp.lent->cut_at, qp.flow);
  qp.context->nic().FindLoan(qp.context->id)->page->links[Raw(qp.creation.qp)] = 0;
}

bool LentLinks::TakeReport(QueuePair& qp) {
  LentQueues& lent = *qp.lent;
  const abi::CardLink& link = *lent.link;
  if (qp.context->IsAway() || qp.link.on_destroyed) return false;
  const Orders obeyed = link.obeyed;
  lent.has_obeyed = obeyed == lent.orders;
  if (obeyed.resets != lent.resets) return false;
  const uint32_t referral = link.referral;
  Mirror(qp.send.ring, link.sends_posted);
  if (qp.srq == nullptr) {
    Mirror(qp.receive.ring, link.receives_posted);
    qp.receive.messages = link.received_messages;
  }
  if (link.has_failed != 0) return true;
  const std::optional<WindowChange>& change = qp.send.window_change;
  if (change && static_cast<int32_t>(qp.send.ring.retired() - change->index) > 0)
    FinishWindowChange(qp);
  if (referral != 0) TakeInvalidations(*qp.context);
  const uint32_t open = referral == lent.last_ruled ? 0 : referral;
  if (std::exchange(lent.referral, open) != open) {
    qp.send.failure = Status::kSuccess;
    sends_.StopWaiting(qp);
  }
  return false;
}

void LentLinks::GiveOrders(QueuePair& qp) {
  LentQueues& lent = *qp.lent;
  const Pause& pause = qp.link.pause;
  const bool takes_back = pause.stage == Pause::Stage::kDraining && pause.peer_delivered;
  const auto bit = [](bool holds, uint16_t value) { return holds ? value : uint16_t{0}; };
  const uint16_t bits =
      bit(qp.send.open, Orders::kSend) | bit(MayPostReceives(qp), Orders::kReceive) |
      bit(IsFlushing(qp) && !qp.context->IsHeld(), Orders::kFlush) |
      bit(lent.is_resetting, Orders::kResetting) | bit(takes_back, Orders::kTakeBack);
  if (takes_back) lent.link->delivered = *pause.peer_delivered;
  if (lent.orders.bits != bits || lent.orders.resets != lent.resets) {
    lent.link->orders = lent.orders = {lent.orders.serial + 1, lent.resets, bits};
    lent.has_obeyed = false;
    AlertBorrower(qp);
  }
  ReviewCut(qp);
}

void LentLinks::ReviewCut(QueuePair& qp) {
  const Pairing& link = qp.link;
  Time& cut_at = qp.lent->cut_at;
  const bool is_stale =
      link.connected_to && link.connected_to != link.peer && link.state != QpState::kError;
  if (is_stale == (cut_at != kNever)) return;
  cuts_.Remove(std::exchange(cut_at, is_stale ? runtime_.now() + kTimeToLeaveFormerPeer : kNever),
               qp.flow);
  cuts_.Add(cut_at, qp.flow);
}

void LentLinks::OnReset(QueuePair& qp) {
  LentQueues& lent = *qp.lent;
  ++lent.resets;
  lent.is_resetting = false;
  lent.referral = 0;
  sends_.AbandonSends(qp);
}

void LentLinks::TakeInvalidations(Context& context) {
  const nic::Loan* loan = context.nic().FindLoan(context.id);
  if (loan == nullptr) return;
  const abi::CardPage& page = *loan->page;
  const uint32_t end = page.invalidations;
  // Each takes a bind, so a program that lies gets no more work done than it has waited for.
  const uint32_t count = std::min(end - context.invalidations, context.lent_binds);
  context.lent_binds -= count;
  uint32_t index = end - count;
  for (; index != end; ++index)
    OnRemoteInvalidation(context, page.invalidated[index % page.invalidated.size()]);
  context.invalidations = end;
}

}  // namespace freeflow
