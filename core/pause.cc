#include "core/pause.h"

#include <algorithm>
#include <utility>

#include "core/completion_path.h"
#include "core/connection_guard.h"
#include "core/doorbells.h"
#include "core/link.h"
#include "core/receive_path.h"
#include "core/relayed_datagrams.h"
#include "core/send_path.h"

namespace freeflow {
namespace {

using Told = peer::Pause::Stage;

constexpr Duration kRetellInterval = std::chrono::milliseconds(200);
constexpr Duration kLeastReviewInterval = std::chrono::microseconds(20);
constexpr Duration kReviewTimePerQp{500};

void BePatient(ShardState& shard, QueuePair& qp) {
  qp.link.pause.patient_until = shard.now + kPausePatience;
  if (std::exchange(qp.link.is_listed, true)) return;
  qp.link.pause.told_at = shard.now;
  shard.paused_flows.push_back(qp.flow);
  shard.next_pause_review = std::min(shard.next_pause_review, shard.now + kRetellInterval);
}

bool IsMessage(const SendQueue& send, uint32_t offset) {
  return ConsumesReceive(send.ring.Copy(send.ring.retired() + offset).value.opcode);
}

uint32_t MessagesInFlight(const SendQueue& send) {
  uint32_t count = 0;
  for (uint32_t i = 0; i < send.ring.in_flight(); ++i) count += IsMessage(send, i);
  return count;
}

// Nothing on the data path says when a stuck message can be taken back, so the shard looks.
void WatchClosely(ShardState& shard) {
  shard.last_pause = shard.now;
  shard.next_pause_review = std::min(shard.next_pause_review, shard.now + kLeastReviewInterval);
}

void BeginPause(ShardState& shard, QueuePair& qp) {
  Link& link = qp.link;
  link.pause = {.stage = Pause::Stage::kDraining,
                .offers = link.pause.offers,
                .may_be_stuck = link.peer == link.connected_to &&
                                link.settings.rnr_retry == kEndlessRnrRetry &&
                                qp.creation.type == QpType::kRc && MessagesInFlight(qp.send) != 0,
                .peer_settled = !link.peer,
                .frozen = link.pause.frozen};
  qp.send.open = false;
  BePatient(shard, qp);
  if (link.pause.may_be_stuck) WatchClosely(shard);
}

// Only while there is no receive that a message could be landing on.
bool Freeze(QueuePair& qp) {
  ReceiveQueue& receive = qp.srq == nullptr ? qp.receive : qp.srq->receive;
  if (receive.ring.in_flight() != 0 || (receive.freezes == 0 && receive.ring.HasNext()))
    return false;
  ++receive.freezes;
  qp.link.pause.frozen = true;
  return true;
}

// A program that rewrites its ring meanwhile spoils only its own connection.
bool TakeBackSends(ShardState& shard, QueuePair& qp) {
  SendQueue& send = qp.send;
  if (!qp.link.pause.peer_delivered || send.window_change) return false;
  const uint32_t unreported =
      *qp.link.pause.peer_delivered - (send.messages - MessagesInFlight(send));
  if (unreported >= send.ring.in_flight()) return false;
  for (uint32_t i = 0; i <= unreported; ++i) {
    if (!IsMessage(send, i)) return false;
  }
  send.muted = true;
  qp.link.pause.peer_delivered.reset();
  AbandonSends(shard, qp);
  send.ring.Rewind();
  AskForTurn(shard, qp);  // no doorbell will come for them
  // One of these can overrun the CQ, and so fail the QP.
  for (uint32_t i = 0; i < unreported; ++i) CompleteNextSend(shard, qp, Status::kSuccess);
  send.unreported_end = send.ring.retired();
  return true;
}

void BeginReset(ShardState& shard, QueuePair& qp) {
  qp.link.pause.stage = Pause::Stage::kResetting;
  qp.link.nonce = shard.host.Random() | 1;
  ForgetPeerEnd(qp);
}

// True if the peer has to hear of it.
bool ComeToRest(ShardState& shard, QueuePair& qp) {
  Pause& pause = qp.link.pause;
  const bool froze = pause.peer_may_be_stuck && !pause.peer_settled && !pause.frozen && Freeze(qp);
  if (pause.stage != Pause::Stage::kDraining ||
      (qp.send.ring.in_flight() != 0 && !TakeBackSends(shard, qp)) || !pause.IsUnderWay())
    return froze;
  pause.stage = Pause::Stage::kSettled;
  return true;
}

void AnswerFor(ShardState& shard, NodeId to, const peer::Connection& theirs, uint64_t their_nonce,
               Told stage) {
  shard.Tell(to, peer::Pause{.connection = {theirs.tenant, theirs.to, theirs.from},
                             .peer_nonce = their_nonce,
                             .stage = stage});
}

bool HasGone(const ShardState& shard, const peer::Connection& connection) {
  if (shard.IsAbsent(connection.tenant, connection.to.address)) return false;
  const QueuePair* qp = shard.FindQp(connection.tenant, connection.to);
  return qp == nullptr || !NamesPeer(*qp, qp->attributes) ||
         ConnectionOf(*qp).to != connection.from;
}

// The QP is not linked, and its peer is on the move.
void AwaitPeer(ShardState& shard, QueuePair& qp) {
  if (qp.link.pause.stage == Pause::Stage::kNone) {
    if (qp.link.peer_ready || !NamesPeer(qp, qp.attributes)) return;
    qp.link.pause.stage = Pause::Stage::kRelinking;
  }
  BePatient(shard, qp);
}

// False once there is nothing to watch for.
bool ReviewPause(ShardState& shard, QueuePair& qp) {
  Pause& pause = qp.link.pause;
  if (pause.IsUnderWay() && (pause.may_be_stuck || pause.peer_may_be_stuck)) Reconcile(shard, qp);
  if (pause.stage == Pause::Stage::kNone) return false;
  if (shard.now >= pause.patient_until) {
    // The peer may have taken its sends back, so the promise cannot be broken.
    if (pause.frozen && pause.IsUnderWay()) FailQp(shard, qp, AsyncEvent::kQpFatal);
    return false;
  }
  if (shard.now - pause.told_at >= kRetellInterval) {
    pause.told_at = shard.now;
    OfferLink(shard, qp);
  }
  return true;
}

}  // namespace

void HoldQp(ShardState& shard, QueuePair& qp) {
  Pause& pause = qp.link.pause;
  StopWaiting(shard, qp);
  if (NamesPeer(qp, qp.attributes)) {
    pause.offers = true;
    if (pause.stage == Pause::Stage::kResetting) {
      ForgetPeerEnd(qp);
    } else if (!pause.IsUnderWay()) {
      BeginPause(shard, qp);
      ComeToRest(shard, qp);
      TellPause(shard, qp, /*wants_answer=*/true);
    }
  }
  Reconcile(shard, qp);
}

void ReleaseQp(ShardState& shard, QueuePair& qp) {
  if (NamesPeer(qp, qp.attributes)) {
    Pause& pause = qp.link.pause;
    if (pause.stage == Pause::Stage::kNone) pause.stage = Pause::Stage::kRelinking;
    pause.told_at = shard.now;
    BePatient(shard, qp);
    OfferLink(shard, qp);
  }
  Reconcile(shard, qp);
}

bool IsAtRest(const QueuePair& qp) {
  if (IsScattering(qp)) return false;
  if (qp.attributes.state == QpState::kError) return IsFlushing(qp);
  return !NamesPeer(qp, qp.attributes) || qp.link.pause.stage == Pause::Stage::kRelinking;
}

void AdvancePause(ShardState& shard, QueuePair& qp) {
  Link& link = qp.link;
  Pause& pause = link.pause;
  if (qp.attributes.state == QpState::kError) {
    if (pause.IsUnderWay() && link.peer) {
      shard.Tell(*link.peer_node,
                 peer::Pause{ConnectionOf(qp), link.nonce, link.peer->nonce, Told::kGone});
    }
    return CancelPause(qp);
  }
  if (pause.IsUnderWay() && ComeToRest(shard, qp)) TellPause(shard, qp, /*wants_answer=*/false);
  if (pause.stage == Pause::Stage::kSettled && pause.peer_settled) BeginReset(shard, qp);
  if (pause.stage == Pause::Stage::kResetting && !link.busy && !link.connected_to &&
      qp.send.ring.in_flight() == 0) {
    pause.stage = Pause::Stage::kRelinking;
    Thaw(shard, qp);
    if (qp.context->IsHeld()) {
      shard.ReviewMovesSoon();
    } else if (pause.offers) {
      OfferLink(shard, qp);
    }
  }
  if (pause.stage == Pause::Stage::kRelinking && link.peer_ready &&
      link.peer == link.connected_to) {
    // It has yet to learn the peer's keys anew.
    pause = {.patient_until = pause.patient_until};
    StopWaiting(shard, qp);
  }
}

void TellPause(ShardState& shard, QueuePair& qp, bool wants_answer) {
  Link& link = qp.link;
  const Pause& pause = link.pause;
  if (!link.peer || !pause.IsUnderWay()) return;
  link.pause.told_at = shard.now;
  shard.Tell(*link.peer_node,
             peer::Pause{ConnectionOf(qp), link.nonce, link.peer->nonce,
                         pause.stage == Pause::Stage::kSettled ? Told::kSettled : Told::kDraining,
                         wants_answer, pause.may_be_stuck,
                         pause.frozen ? std::optional(qp.receive.messages) : std::nullopt});
}

void OnPeerEndGone(ShardState& shard, QueuePair& qp) {
  qp.link.pause.IsUnderWay() ? BeginReset(shard, qp) : ForgetPeerEnd(qp);
}

void CancelPause(QueuePair& qp) { qp.link.pause = {.frozen = qp.link.pause.frozen}; }

void Thaw(ShardState& shard, QueuePair& qp) {
  qp.send.muted = false;
  if (!std::exchange(qp.link.pause.frozen, false)) return;
  qp.srq == nullptr ? Unfreeze(shard, qp) : Unfreeze(shard, *qp.srq);
}

void AnswerInVain(ShardState& shard, NodeId from, const peer::Link& offer) {
  const peer::Connection& connection = offer.connection;
  if (shard.IsAbsent(connection.tenant, connection.to.address)) {
    AnswerFor(shard, from, connection, offer.end.nonce, Told::kAway);
  } else if (offer.resumes && HasGone(shard, connection)) {
    AnswerFor(shard, from, connection, offer.end.nonce, Told::kGone);
  } else if (QueuePair* qp =
                 offer.resumes ? shard.FindQp(connection.tenant, connection.to) : nullptr) {
    // The directory has yet to say that the peer is there.
    qp->link.pause.offers = qp->link.pause.stage != Pause::Stage::kNone;
  }
}

void ReviewPauses(ShardState& shard) {
  for (const FlowId flow : std::exchange(shard.paused_flows, {})) {
    QueuePair* qp = shard.flows[Raw(flow)];
    if (qp == nullptr || !qp->link.is_listed) continue;
    if (!qp->context->IsAway() && ReviewPause(shard, *qp)) {
      shard.paused_flows.push_back(flow);
    } else {
      qp->link.is_listed = false;
    }
  }
  const Duration least =
      kLeastReviewInterval + kReviewTimePerQp * static_cast<int64_t>(shard.paused_flows.size());
  const Duration interval = std::min((shard.now - shard.last_pause) / 4, kRetellInterval / 2);
  shard.next_pause_review =
      shard.paused_flows.empty() ? kNever : shard.now + std::max(least, interval);
}

// Only the two ends know the nonces, so they are proof enough of who speaks.
void OnMessage(ShardState& shard, NodeId from, const peer::Pause& message) {
  const peer::Connection& connection = message.connection;
  QueuePair* qp = shard.FindQp(connection.tenant, connection.to);
  const bool meant = qp != nullptr && NamesPeer(*qp, qp->attributes) && !qp->link.IsOutside() &&
                     !qp->context->IsAway() && qp->link.nonce != 0 &&
                     qp->link.nonce == message.peer_nonce;
  if (message.stage >= Told::kAway) {
    if (!meant) return;
    Pause& pause = qp->link.pause;
    pause.peer_settled = true;
    if (message.stage == Told::kAway) AwaitPeer(shard, *qp);
    if (message.stage == Told::kGone) pause.patient_until = {};
    return Reconcile(shard, *qp);
  }
  if (!meant || !qp->link.peer || qp->link.peer->nonce != message.nonce) {
    if (!message.wants_answer) return;
    if (QueuePair* waiting = FindConnected(shard, from, connection)) AwaitPeer(shard, *waiting);
    return AnswerFor(shard, from, connection, message.nonce,
                     HasGone(shard, connection) ? Told::kGone : Told::kAway);
  }
  Pause& pause = qp->link.pause;
  const bool is_news = !pause.IsUnderWay();
  is_news ? BeginPause(shard, *qp) : BePatient(shard, *qp);
  pause.peer_settled = pause.peer_settled || message.stage == Told::kSettled;
  pause.peer_may_be_stuck = message.may_be_stuck;
  if (pause.stage == Pause::Stage::kDraining) pause.peer_delivered = message.delivered;
  if (is_news && message.may_be_stuck) WatchClosely(shard);
  if (ComeToRest(shard, *qp) || is_news || message.wants_answer)
    TellPause(shard, *qp, /*wants_answer=*/false);
  Reconcile(shard, *qp);
}

}  // namespace freeflow
