#include "core/datapath/receive_path.h"

#include <algorithm>
#include <span>
#include <utility>

#include "core/device/keys.h"
#include "core/device/offers.h"

namespace freeflow {
namespace {

// Counts of untaken completions, and less time than any program needs for each.
constexpr uint32_t kFarBehind = 64;
constexpr uint32_t kMostBehind = 1000;
constexpr Duration kTimeToRepost{50};

// A bad receive is an error only once a message lands on it. So it goes to the NIC in its place in
// the queue, as a buffer that no message can use.
constexpr nic::Sge kUnusable{.address = 0, .length = INT32_MAX, .key = nic::kNoKey};

nic::ReceiveRequest CheckNext(ReceiveQueue& receive, nic::Sge* sges) {
  const uint32_t index = receive.ring.taken();
  const uint32_t count = receive.ring.Copy(index).value.count;
  if (count > receive.sges) return {index, 1, &kUnusable};
  const std::byte* payload = receive.ring.Payload(index);
  uint16_t used = 0;
  for (uint32_t i = 0; i < count; ++i) {
    const auto entry = CopyOut<abi::Sge>(payload + i * sizeof(abi::Sge));
    if (entry.value.length == 0) continue;
    if (TranslateSge(receive.keys, entry, access_flag::kLocalWrite, sges[used++])) continue;
    // Only the bytes that a message reaches count, so the entries before a bad one still work.
    sges[used - 1] = kUnusable;
    break;
  }
  return {index, used, sges};
}

uint32_t Lend(SharedReceiveQueue& srq) {
  if (srq.free_loans.empty()) {
    srq.free_loans.push_back(static_cast<uint32_t>(srq.loans.size()));
    srq.loans.emplace_back();
  }
  const uint32_t id = srq.free_loans.back();
  srq.free_loans.pop_back();
  WorkRingReader<abi::ReceiveWqe>& ring = srq.receive.ring;
  srq.loans[id] = {ring.Copy(ring.taken()).value.request_id, ring.taken()};
  ring.Take();
  return id;
}

// A ring that has outgrown the NIC's queue is no reason to wait.
uint32_t ReceivesAtNic(const SharedReceiveQueue& srq) {
  const WorkRingReader<abi::ReceiveWqe>& ring = srq.receive.ring;
  return ring.taken() + (ring.in_flight() < srq.depth ? 0 : ring.capacity());
}

uint32_t ReceivesAtNic(const QueuePair& qp) { return qp.receive.ring.taken(); }

}  // namespace

ReceivePath::ReceivePath(Runtime& runtime, Registry& registry, Events& events, SendPoller& poller)
    : runtime_(runtime), registry_(registry), events_(events), poller_(poller) {}

// Returns how many it posted.
uint32_t ReceivePath::PostBatch(QueuePair& qp) {
  ReceiveQueue& receive = qp.receive;
  if (!receive.open || receive.freezes != 0 || !ProvideReceive(receive)) return 0;
  nic::Sge* sges = sges_.data();
  uint32_t count = 0;
  for (; count < kBatchSize && receive.ring.HasNext(); ++count) {
    batch_[count] = CheckNext(receive, sges);
    sges += batch_[count].sge_count;
    receive.ring.Take();
  }
  if (count != 0) qp.context->nic().PostReceives(qp.link.qpn, std::span(batch_.data(), count));
  return count;
}

// One at a time for a NIC that asks, so that the rest stay in order for any other user of the SRQ.
uint32_t ReceivePath::PostBatch(SharedReceiveQueue& srq) {
  ReceiveQueue& receive = srq.receive;
  if (!receive.open || receive.freezes != 0 || !ProvideReceive(receive)) return 0;
  const uint32_t most = runtime_.capabilities().asks_for_receives ? 1 : kBatchSize;
  nic::Sge* sges = sges_.data();
  uint32_t count = 0;
  for (; count < most && receive.ring.in_flight() < srq.depth && receive.ring.HasNext(); ++count) {
    nic::ReceiveRequest& request = batch_[count];
    request = CheckNext(receive, sges);
    request.id = Lend(srq);
    sges += request.sge_count;
  }
  if (count != 0) {
    srq.context->nic().PostSharedReceives(srq.physical, std::span(batch_.data(), count));
  }
  return count;
}

template <typename Owner>
void ReceivePath::PostAll(Owner& owner) {
  while (PostBatch(owner) != 0) {
  }
  if (owner.receive.finite_rnr_senders != 0)
    owner.receive.header->receives_at_nic.store(ReceivesAtNic(owner), std::memory_order_release);
}

template <typename Owner>
void ReceivePath::CountFiniteRnrSender(Owner& owner, bool more) {
  more ? ++owner.receive.finite_rnr_senders : --owner.receive.finite_rnr_senders;
  WantReceives(owner.receive, true);
  PostAll(owner);
}

template <typename Owner>
void ReceivePath::Open(Owner& owner) {
  owner.receive.open = true;
  if (runtime_.capabilities().asks_for_receives) return;
  WantReceives(owner.receive, true);
  PostAll(owner);
}

// The sender waits. A doorbell lets it go on as soon as there is a receive.
template <typename Owner>
void ReceivePath::AwaitReceives(Owner& owner) {
  WantReceives(owner.receive, true);
  if (HasReceiveOnOffer(owner.receive)) OnReceiveDoorbell(owner);
}

template <typename Owner>
void ReceivePath::PostOrWait(QueuePair& qp, Owner& owner) {
  if (PostBatch(owner) != 0) return;
  // A program that is far behind will post a receive for each completion. If each of those woke the
  // router on its core, the two would take turns of one message and it would never catch up.
  const uint32_t behind = qp.receive_cq->ring.CountUntaken();
  if (behind >= kFarBehind && !owner.receive.wanted) {
    if (!std::exchange(qp.receiver_lags, true)) lagging_.push_back(qp.flow);
    lag_timer_.SetNoLaterThan(runtime_.now() + std::min(behind, kMostBehind) * kTimeToRepost);
    return;
  }
  WantReceives(owner.receive, true);
  PostBatch(owner);
}

void ReceivePath::WantReceives(ReceiveQueue& receive, bool wanted) {
  receive.wanted = wanted;
  using enum abi::ReceiveNotice;
  const abi::ReceiveNotice notice = receive.finite_rnr_senders == 0 ? kRing : kRingAndWait;
  receive.header->receive_notice.store(wanted ? notice : kNone, std::memory_order_relaxed);
  if (wanted) std::atomic_thread_fence(std::memory_order_seq_cst);
}

void ReceivePath::OpenReceives(QueuePair& qp) {
  WantReceives(qp.receive, false);
  if (qp.srq == nullptr && !qp.IsDatagram() && !qp.lent) Open(qp);
}

void ReceivePath::ReviewReceiveWaits(QueuePair& qp) {
  Pairing& link = qp.link;
  const bool has_finite_rnr = !runtime_.capabilities().asks_for_receives && link.connected_to &&
                              !link.peer_retries_for_ever && link.state != QpState::kError &&
                              !link.on_destroyed && !qp.HasLentReceives();
  if (std::exchange(link.peer_has_finite_rnr, has_finite_rnr) == has_finite_rnr) return;
  qp.srq == nullptr ? CountFiniteRnrSender(qp, has_finite_rnr)
                    : CountFiniteRnrSender(*qp.srq, has_finite_rnr);
}

void ReceivePath::OnReceiveNeeded(QueuePair& qp) {
  SetAwaitsReceive(qp, true);
  qp.srq == nullptr ? PostOrWait(qp, qp) : PostOrWait(qp, *qp.srq);
}

void ReceivePath::ReviewLaggingReceivers() {
  for (const FlowId flow : lagging_) {
    QueuePair* qp = registry_.QpOf(flow);
    if (qp == nullptr || !std::exchange(qp->receiver_lags, false) ||
        qp->send.phase == SendPhase::kStopped)
      continue;
    qp->srq == nullptr ? AwaitReceives(*qp) : AwaitReceives(*qp->srq);
  }
  lagging_.clear();
}

void ReceivePath::OnReceiveDoorbell(QueuePair& qp) {
  if (qp.lent) return;
  if (IsFlushing(qp)) {
    if (ProvideReceive(qp.receive)) poller_.AskForTurn(qp);
  } else if (!runtime_.capabilities().asks_for_receives) {
    PostAll(qp);
  } else if (FindOffers(qp.receive) != nullptr) {
    if (!qp.receive.open || qp.receive.freezes != 0) return;
    WantReceives(qp.receive, false);
    qp.context->nic().PostReceives(qp.link.qpn, {});
  } else if (PostBatch(qp) != 0) {
    WantReceives(qp.receive, false);
  }
}

void ReceivePath::OnReceiveDoorbell(SharedReceiveQueue& srq) {
  if (!runtime_.capabilities().asks_for_receives) {
    PostAll(srq);
  } else if (srq.receive.open && srq.receive.wanted) {
    WantReceives(srq.receive, false);
    srq.context->nic().PostSharedReceives(srq.physical, {});
  }
}

void ReceivePath::Unfreeze(QueuePair& qp) {
  --qp.receive.freezes;
  WantReceives(qp.receive, qp.receive.wanted);
  if (qp.receive.wanted) OnReceiveDoorbell(qp);
}

void ReceivePath::Unfreeze(SharedReceiveQueue& srq) {
  --srq.receive.freezes;
  WantReceives(srq.receive, srq.receive.wanted);
  OnReceiveDoorbell(srq);
}

bool ReceivePath::CanServe(const SharedReceiveQueue& srq, QpType type) const {
  return runtime_.capabilities().asks_for_receives ||
         !(type == QpType::kUd ? srq.receive.open : srq.served_datagrams);
}

void ReceivePath::Serve(SharedReceiveQueue& srq, QpType type) {
  if (type == QpType::kUd) {
    srq.served_datagrams = true;
  } else {
    Open(srq);
  }
}

uint32_t ReceivePath::TakeReceive(QueuePair& qp) {
  if (qp.srq != nullptr) return Lend(*qp.srq);
  qp.receive.ring.Take();
  return qp.receive.ring.taken() - 1;
}

uint64_t ReceivePath::RetireSharedReceive(SharedReceiveQueue& srq, uint32_t id) {
  WorkRingReader<abi::ReceiveWqe>& ring = srq.receive.ring;
  const uint64_t request_id = srq.loans[id].request_id;
  srq.loans[id].index.reset();
  srq.free_loans.push_back(id);
  ring.RetireUpTo(ring.retired() + 1);
  if (srq.limit != 0 && !ring.IsWritten(ring.retired() + srq.limit - 1)) {
    srq.limit = 0;
    events_.RaiseAsyncEvent(srq, AsyncEvent::kSrqLimitReached);
  }
  if (ring.capacity() > srq.depth) PostAll(srq);
  return request_id;
}

}  // namespace freeflow
