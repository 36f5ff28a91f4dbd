#include "core/connection/quiescer.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>

#include "core/abi/take_back.h"

namespace freeflow {
namespace {

// Sends wait this long after the last sign of a peer that is moving.
constexpr Duration kPauseTimeout = std::chrono::seconds(30);

using Told = peer::Pause::Stage;

constexpr Duration kRetellInterval = std::chrono::milliseconds(200);
constexpr Duration kLeastReviewInterval = std::chrono::microseconds(20);
constexpr Duration kReviewTimePerQp{500};

abi::SendsInFlight InFlight(const SendQueue& send) {
  return {send.ring.slots(), send.ring.retired(), send.ring.taken()};
}

// Only while there is no receive that a message could be landing on.
bool Freeze(QueuePair& qp) {
  ReceiveQueue& receive = qp.ReceivesInUse();
  const bool may_get_more = qp.HasLentReceives()
                                ? (qp.lent->orders.bits & abi::CardOrders::kReceive) != 0
                                : receive.freezes == 0 && receive.ring.HasNext();
  if (receive.ring.in_flight() != 0 || may_get_more) return false;
  ++receive.freezes;
  qp.link.pause.frozen = true;
  return true;
}

// Its library has nothing at the card that can still complete.
bool HasBorrowerStopped(const QueuePair& qp) {
  return qp.IsInStep() && qp.lent->orders.bits == 0 && qp.send.ring.in_flight() == 0 &&
         (!IsFlushing(qp) || qp.receive.ring.in_flight() == 0);
}

}  // namespace

Quiescer::Quiescer(Runtime& runtime, Registry& registry, SendPoller& poller, ReceivePath& receives,
                   CompletionWriter& completions, SendPath& sends, ConnectionControl& control,
                   std::function<void()> wake_migrations)
    : runtime_(runtime),
      registry_(registry),
      poller_(poller),
      receives_(receives),
      completions_(completions),
      sends_(sends),
      control_(control),
      wake_migrations_(std::move(wake_migrations)) {}

void Quiescer::ExtendTimeout(QueuePair& qp) {
  qp.link.pause.wait_until = runtime_.now() + kPauseTimeout;
  if (std::exchange(qp.link.is_listed, true)) return;
  qp.link.pause.told_at = runtime_.now();
  paused_.push_back(qp.flow);
  review_.SetNoLaterThan(runtime_.now() + kRetellInterval);
}

// Nothing on the data path says when a stuck message can be taken back, so the shard looks.
void Quiescer::WatchClosely() {
  last_pause_ = runtime_.now();
  review_.SetNoLaterThan(runtime_.now() + kLeastReviewInterval);
}

void Quiescer::BeginPause(QueuePair& qp) {
  Pairing& link = qp.link;
  link.pause = {.stage = Pause::Stage::kDraining,
                .offers = link.pause.offers,
                .may_be_stuck = link.peer == link.connected_to &&
                                link.settings.rnr_retry == kEndlessRnrRetry &&
                                qp.creation.type == QpType::kRc &&
                                (qp.lent || InFlight(qp.send).CountMessages() != 0),
                .peer_settled = !link.peer,
                .frozen = link.pause.frozen};
  qp.send.open = false;
  ExtendTimeout(qp);
  if (link.pause.may_be_stuck) WatchClosely();
}

// A program that rewrites its ring meanwhile spoils only its own connection.
bool Quiescer::TakeBackSends(QueuePair& qp) {
  SendQueue& send = qp.send;
  if (!qp.link.pause.peer_delivered || send.window_change || qp.lent) return false;
  const std::optional<uint32_t> unreported =
      InFlight(send).CountSucceeded(send.messages, *qp.link.pause.peer_delivered);
  if (!unreported) return false;
  send.muted = true;
  qp.link.pause.peer_delivered.reset();
  sends_.AbandonSends(qp);
  send.ring.Rewind();
  poller_.AskForTurn(qp);  // no doorbell will come for them
  // One of these can overrun the CQ, and so fail the QP.
  for (uint32_t i = 0; i < *unreported; ++i) completions_.CompleteNextSend(qp, Status::kSuccess);
  send.unreported_end = send.ring.retired();
  return true;
}

void Quiescer::BeginReset(QueuePair& qp) {
  qp.link.pause.stage = Pause::Stage::kResetting;
  qp.link.nonce = runtime_.host().Random() | 1;
  ForgetPeerEnd(qp);
}

// True if the peer has to hear of it.
bool Quiescer::ComeToRest(QueuePair& qp) {
  Pause& pause = qp.link.pause;
  if (qp.lent && (!qp.IsInStep() || (qp.lent->orders.bits & abi::CardOrders::kSend) != 0))
    return false;
  const bool froze = pause.peer_may_be_stuck && !pause.peer_settled && !pause.frozen && Freeze(qp);
  if (pause.stage != Pause::Stage::kDraining ||
      (qp.send.ring.in_flight() != 0 && !TakeBackSends(qp)) || !pause.IsUnderWay())
    return froze;
  pause.stage = Pause::Stage::kSettled;
  return true;
}

void Quiescer::AnswerFor(NodeId to, const peer::Connection& theirs, uint64_t their_nonce,
                         peer::Pause::Stage stage) {
  runtime_.Send(to, peer::Pause{.connection = {theirs.tenant, theirs.to, theirs.from},
                                .peer_nonce = their_nonce,
                                .stage = stage});
}

bool Quiescer::HasGone(const peer::Connection& connection) const {
  if (registry_.IsAbsent(connection.tenant, connection.to.address)) return false;
  const QueuePair* qp = registry_.FindQp(connection.tenant, connection.to);
  return qp == nullptr || !NamesPeer(*qp, qp->attributes) ||
         ConnectionOf(*qp).to != connection.from;
}

// The QP is not linked, and its peer is on the migration.
void Quiescer::AwaitPeer(QueuePair& qp) {
  if (qp.link.pause.stage == Pause::Stage::kNone) {
    if (qp.link.peer_ready || !NamesPeer(qp, qp.attributes)) return;
    qp.link.pause.stage = Pause::Stage::kRelinking;
  }
  ExtendTimeout(qp);
}

// False once there is nothing to watch for.
bool Quiescer::ReviewPause(QueuePair& qp) {
  Pause& pause = qp.link.pause;
  if (pause.IsUnderWay() && (pause.may_be_stuck || pause.peer_may_be_stuck)) control_.Reconcile(qp);
  if (pause.stage == Pause::Stage::kNone) return false;
  if (runtime_.now() >= pause.wait_until) {
    // The peer may have taken its sends back, so the promise cannot be broken.
    if (pause.frozen && pause.IsUnderWay()) control_.FailQp(qp, AsyncEvent::kQpFatal);
    return false;
  }
  if (runtime_.now() - pause.told_at >= kRetellInterval) {
    pause.told_at = runtime_.now();
    control_.OfferLink(qp);
  }
  return true;
}

void Quiescer::HoldQp(QueuePair& qp) {
  Pause& pause = qp.link.pause;
  sends_.StopWaiting(qp);
  if (NamesPeer(qp, qp.attributes)) {
    pause.offers = true;
    if (pause.stage == Pause::Stage::kResetting) {
      ForgetPeerEnd(qp);
    } else if (!pause.IsUnderWay()) {
      BeginPause(qp);
      ComeToRest(qp);
      TellPause(qp, /*wants_answer=*/true);
    }
  }
  control_.Reconcile(qp);
}

void Quiescer::ReleaseQp(QueuePair& qp) {
  if (NamesPeer(qp, qp.attributes)) {
    Pause& pause = qp.link.pause;
    if (pause.stage == Pause::Stage::kNone) pause.stage = Pause::Stage::kRelinking;
    pause.told_at = runtime_.now();
    ExtendTimeout(qp);
    control_.OfferLink(qp);
  }
  control_.Reconcile(qp);
}

bool Quiescer::IsAtRest(const QueuePair& qp) {
  if (IsScattering(qp)) return false;
  if (qp.lent && !qp.lent->is_written_off && !HasBorrowerStopped(qp)) return false;
  if (qp.attributes.state == QpState::kError) return IsFlushing(qp);
  return !NamesPeer(qp, qp.attributes) || qp.link.pause.stage == Pause::Stage::kRelinking;
}

void Quiescer::WriteOff(QueuePair& qp) {
  if (qp.lent) qp.lent->is_written_off = true;
  control_.FailQp(qp, AsyncEvent::kQpFatal);
}

void Quiescer::AdvancePause(QueuePair& qp) {
  Pairing& link = qp.link;
  Pause& pause = link.pause;
  if (qp.attributes.state == QpState::kError) {
    if (pause.IsUnderWay() && link.peer) {
      runtime_.Send(*link.peer_node,
                    peer::Pause{ConnectionOf(qp), link.nonce, link.peer->nonce, Told::kGone});
    }
    return CancelPause(qp);
  }
  if (pause.IsUnderWay() && ComeToRest(qp)) TellPause(qp, /*wants_answer=*/false);
  if (pause.stage == Pause::Stage::kSettled && pause.peer_settled) BeginReset(qp);
  if (pause.stage == Pause::Stage::kResetting && !link.busy && !link.connected_to &&
      qp.send.ring.in_flight() == 0) {
    pause.stage = Pause::Stage::kRelinking;
    Thaw(qp);
    if (qp.context->IsHeld()) {
      wake_migrations_();
    } else if (pause.offers) {
      control_.OfferLink(qp);
    }
  }
  if (pause.stage == Pause::Stage::kRelinking && link.peer_ready &&
      link.peer == link.connected_to) {
    // It has yet to learn the peer's keys anew.
    pause = {.wait_until = pause.wait_until};
    sends_.StopWaiting(qp);
  }
}

void Quiescer::TellPause(QueuePair& qp, bool wants_answer) {
  Pairing& link = qp.link;
  const Pause& pause = link.pause;
  if (!link.peer || !pause.IsUnderWay()) return;
  link.pause.told_at = runtime_.now();
  runtime_.Send(
      *link.peer_node,
      peer::Pause{ConnectionOf(qp), link.nonce, link.peer->nonce,
                  pause.stage == Pause::Stage::kSettled ? Told::kSettled : Told::kDraining,
                  wants_answer, pause.may_be_stuck,
                  pause.frozen ? std::optional(qp.receive.messages) : std::nullopt});
}

void Quiescer::OnPeerEndGone(QueuePair& qp) {
  qp.link.pause.IsUnderWay() ? BeginReset(qp) : ForgetPeerEnd(qp);
}

void Quiescer::CancelPause(QueuePair& qp) { qp.link.pause = {.frozen = qp.link.pause.frozen}; }

void Quiescer::Thaw(QueuePair& qp) {
  qp.send.muted = false;
  if (!std::exchange(qp.link.pause.frozen, false)) return;
  qp.srq == nullptr ? receives_.Unfreeze(qp) : receives_.Unfreeze(*qp.srq);
}

void Quiescer::AnswerInVain(NodeId from, const peer::Handshake& offer) {
  const peer::Connection& connection = offer.connection;
  if (registry_.IsAbsent(connection.tenant, connection.to.address)) {
    AnswerFor(from, connection, offer.end.nonce, Told::kAway);
  } else if (offer.resumes && HasGone(connection)) {
    AnswerFor(from, connection, offer.end.nonce, Told::kGone);
  } else if (QueuePair* qp =
                 offer.resumes ? registry_.FindQp(connection.tenant, connection.to) : nullptr) {
    // The directory has yet to say that the peer is there.
    qp->link.pause.offers = qp->link.pause.stage != Pause::Stage::kNone;
  }
}

void Quiescer::ReviewPauses() {
  for (const FlowId flow : std::exchange(paused_, {})) {
    QueuePair* qp = registry_.QpOf(flow);
    if (qp == nullptr || !qp->link.is_listed) continue;
    if (!qp->context->IsAway() && ReviewPause(*qp)) {
      paused_.push_back(flow);
    } else {
      qp->link.is_listed = false;
    }
  }
  const Duration least =
      kLeastReviewInterval + kReviewTimePerQp * static_cast<int64_t>(paused_.size());
  const Duration interval = std::min((runtime_.now() - last_pause_) / 4, kRetellInterval / 2);
  review_.Set(paused_.empty() ? kNever : runtime_.now() + std::max(least, interval));
}

// Only the two ends know the nonces, so they are proof enough of who speaks.
void Quiescer::OnMessage(NodeId from, const peer::Pause& message) {
  const peer::Connection& connection = message.connection;
  QueuePair* qp = registry_.FindQp(connection.tenant, connection.to);
  const bool meant = qp != nullptr && NamesPeer(*qp, qp->attributes) && !qp->link.IsOutside() &&
                     !qp->context->IsAway() && qp->link.nonce != 0 &&
                     qp->link.nonce == message.peer_nonce;
  if (message.stage >= Told::kAway) {
    if (!meant) return;
    Pause& pause = qp->link.pause;
    pause.peer_settled = true;
    if (message.stage == Told::kAway) AwaitPeer(*qp);
    if (message.stage == Told::kGone) pause.wait_until = {};
    return control_.Reconcile(*qp);
  }
  if (!meant || !qp->link.peer || qp->link.peer->nonce != message.nonce) {
    if (!message.wants_answer) return;
    if (QueuePair* waiting = registry_.FindConnected(from, connection)) AwaitPeer(*waiting);
    return AnswerFor(from, connection, message.nonce,
                     HasGone(connection) ? Told::kGone : Told::kAway);
  }
  Pause& pause = qp->link.pause;
  const bool is_news = !pause.IsUnderWay();
  is_news ? BeginPause(*qp) : ExtendTimeout(*qp);
  pause.peer_settled = pause.peer_settled || message.stage == Told::kSettled;
  pause.peer_may_be_stuck = message.may_be_stuck;
  if (pause.stage == Pause::Stage::kDraining) pause.peer_delivered = message.delivered;
  if (is_news && message.may_be_stuck) WatchClosely();
  if (ComeToRest(*qp) || is_news || message.wants_answer) TellPause(*qp, /*wants_answer=*/false);
  control_.Reconcile(*qp);
}

bool Quiescer::IsRelinking(std::span<const ContainerId> ids) const {
  return std::ranges::any_of(paused_ | std::views::reverse, [&](FlowId flow) {
    const QueuePair* qp = registry_.QpOf(flow);
    return qp != nullptr && qp->link.pause.stage != Pause::Stage::kNone &&
           std::ranges::count(ids, qp->context->container->id) != 0;
  });
}

}  // namespace freeflow
