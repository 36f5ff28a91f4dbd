#include "core/link.h"

#include <utility>

#include "core/completion_path.h"
#include "core/doorbells.h"
#include "core/events.h"
#include "core/keys.h"
#include "core/pause.h"
#include "core/receive_path.h"
#include "core/relayed_datagrams.h"
#include "core/send_path.h"
#include "core/tally.h"

namespace freeflow {
namespace {

using enum QpState;

// Both nodes must start a direction from the same number, and from a new one if either end is new.
uint32_t FirstPsn(uint64_t sender_nonce, uint64_t receiver_nonce) {
  return static_cast<uint32_t>(sender_nonce ^ (receiver_nonce >> 32)) & 0xffffff;
}

nic::QpSettings SettingsFor(const ShardState& shard, const QueuePair& qp, QpState state,
                            const std::optional<peer::End>& peer) {
  const abi::QpAttributes& wanted = qp.attributes;
  nic::QpSettings settings;
  if (state == kReset || state == kError) return settings;
  settings.access = wanted.access & access_flag::kAll;
  if (state == kInit || !peer) return settings;
  settings.peer_address = peer->address;
  settings.peer_qpn = peer->qpn;
  const cm::OutsideEnd* outside = qp.link.IsOutside() ? &*qp.link.admission->outside : nullptr;
  settings.receive_psn =
      outside != nullptr ? outside->receive_psn : FirstPsn(peer->nonce, qp.link.nonce);
  settings.path_mtu = wanted.path_mtu;
  settings.min_rnr_timer = wanted.min_rnr_timer;
  settings.max_incoming_reads = wanted.max_incoming_reads;
  settings.priority = qp.link.priority;
  if (state == kReadyToReceive) return settings;
  settings.send_psn = outside != nullptr ? outside->send_psn : FirstPsn(qp.link.nonce, peer->nonce);
  settings.timeout = wanted.timeout;
  settings.retry_count = wanted.retry_count;
  settings.rnr_retry = wanted.rnr_retry;
  settings.max_outgoing_reads = wanted.max_outgoing_reads;
  const Container& container = *qp.context->container;
  settings.rate_kbps = std::min<uint64_t>(container.grant.flow_limit.bits / 1000, UINT32_MAX);
  if (!shard.copies) return settings;
  settings.tenant = container.tenant->id;
  settings.weight = container.tenant->grant.terms.ScaledWeight();
  return settings;
}

std::optional<QpState> NextPhysicalState(const ShardState& shard, const QueuePair& qp) {
  const Link& link = qp.link;
  const QpState wanted = qp.attributes.state;
  if (wanted == link.state && (wanted == kReset || wanted == kError)) return std::nullopt;
  if (wanted == kReset) return kReset;
  if (link.state == kReset) return kInit;
  if (wanted == kError) return kError;
  if (qp.IsDatagram() || link.pause.IsUnderWay()) return std::nullopt;
  if (link.pause.stage == Pause::Stage::kResetting)
    return qp.send.ring.in_flight() == 0 ? std::optional(kReset) : std::nullopt;
  if (link.peer && !link.connected_to) return kReadyToReceive;
  if (link.peer && link.peer != link.connected_to && qp.send.ring.in_flight() == 0) return kReset;
  if (link.state == kReadyToReceive && wanted != kReadyToReceive) return kReadyToSend;
  if (SettingsFor(shard, qp, link.state, link.connected_to) != link.settings) return link.state;
  return std::nullopt;
}

bool RetriesForEver(const QueuePair& qp) { return qp.link.settings.rnr_retry == kEndlessRnrRetry; }

void TellEnd(ShardState& shard, const QueuePair& qp, bool wants_answer) {
  const Link& link = qp.link;
  if (!link.peer_node || qp.attributes.state == kError || qp.context->IsHeld() ||
      link.pause.IsUnderWay() || link.pause.stage == Pause::Stage::kResetting)
    return;
  peer::Link message{.connection = ConnectionOf(qp),
                     .end = {shard.nic.capabilities().address, link.qpn, qp.pd->domain, link.nonce},
                     .wants_answer = wants_answer,
                     .retries_for_ever = RetriesForEver(qp),
                     .resumes = link.pause.stage == Pause::Stage::kRelinking};
  if (link.connected_to) message.receiving_from = link.connected_to->nonce;
  shard.Tell(*link.peer_node, message);
}

void OnPhysicalMove(ShardState& shard, QueuePair& qp, QpState from) {
  if (qp.link.state == from) return;
  ReviewReceiveWaits(shard, qp);
  switch (qp.link.state) {
    case kReset:
      qp.receive.ring.Rewind();
      qp.send.messages = qp.receive.messages = 0;
      Thaw(shard, qp);
      break;
    case kInit:
      OpenReceives(shard, qp);
      break;
    case kReadyToReceive:
      TellEnd(shard, qp, /*wants_answer=*/false);
      break;
    case kReadyToSend:
      if (RetriesForEver(qp) && !shard.nic.capabilities().asks_for_receives)
        TellEnd(shard, qp, /*wants_answer=*/false);
      break;
    case kError:
      Thaw(shard, qp);
      AbandonSends(shard, qp);
      WantReceives(qp.receive, true);
      FlushSends(shard, qp);
      FlushReceives(shard, qp);
      if (!std::exchange(qp.link.failed_before_move, false) && qp.srq != nullptr)
        RaiseAsyncEvent(shard, qp, AsyncEvent::kLastReceiveReached);
      break;
    default:
      break;
  }
}

void MovePhysical(ShardState& shard, QueuePair& qp, QpState to) {
  Link& link = qp.link;
  std::optional<peer::End> peer = to == kReadyToReceive ? link.peer : link.connected_to;
  if (to == kReset) {
    peer.reset();
    link.connected_to.reset();
  }
  if (to == kReset || to == kError) qp.receive.open = false;
  const nic::ModifyQp request{link.qpn, to, SettingsFor(shard, qp, to, peer)};
  link.busy = true;
  AskNicAbout(shard, qp, request, [&shard, &qp, request, peer](const nic::ControlResult& result) {
    qp.link.busy = false;
    // If the NIC refuses Reset or Error, nothing else is left to try.
    if (result.error != 0 && request.state != kReset && request.state != kError) {
      if (auto settled = std::exchange(qp.link.on_settled, nullptr)) settled(result.error);
      // Error is reached through Init, so a QP that could not get there counts as having done so.
      if (qp.link.state == kReset) qp.link.state = kInit;
      FailQp(shard, qp, AsyncEvent::kQpFatal);
    } else {
      const QpState from = std::exchange(qp.link.state, request.state);
      qp.link.settings = request.settings;
      qp.link.connected_to = peer;
      OnPhysicalMove(shard, qp, from);
    }
    Reconcile(shard, qp);
  });
}

// A turn would only find that it has to wait.
bool WaitsOutPause(const ShardState& shard, const QueuePair& qp) {
  return qp.link.pause.stage != Pause::Stage::kNone && shard.now < qp.link.pause.patient_until &&
         (qp.context->IsHeld() || qp.send.timer != kNever);
}

void FinishDraining(ShardState& shard, QueuePair& qp) {
  if (!qp.attributes.draining || qp.send.ring.in_flight() != 0 || qp.context->IsAway()) return;
  qp.attributes.draining = false;
  if (qp.attributes.notify_when_drained) RaiseAsyncEvent(shard, qp, AsyncEvent::kSendQueueDrained);
}

}  // namespace

void Reconcile(ShardState& shard, QueuePair& qp) {
  Link& link = qp.link;
  if (link.pause.stage != Pause::Stage::kNone) AdvancePause(shard, qp);
  const bool linked = link.state == kReadyToSend && link.peer_ready &&
                      link.peer == link.connected_to && link.pause.stage == Pause::Stage::kNone;
  qp.send.open = qp.attributes.state == kReadyToSend && (linked || qp.IsDatagram()) &&
                 !qp.context->closing && !qp.context->IsHeld();
  ReviewReceiveWaits(shard, qp);
  if (link.busy) return;
  if (link.on_destroyed) {
    link.busy = true;
    qp.receive.open = false;
    AskNicAbout(shard, qp, nic::DestroyQp{link.qpn},
                [then = link.on_destroyed](const nic::ControlResult&) { then(); });
    return;
  }
  if (const std::optional<QpState> next = NextPhysicalState(shard, qp)) {
    MovePhysical(shard, qp, *next);
    return;
  }
  FinishDraining(shard, qp);
  if (!WaitsOutPause(shard, qp)) Unblock(shard, qp);
  if (auto settled = std::exchange(link.on_settled, nullptr)) settled(0);
}

void AskNicAbout(ShardState& shard, const QueuePair& qp, const nic::ControlRequest& request,
                 NicContinuation then) {
  if (IsScattering(qp)) {
    qp.relayed->when_idle = [then = std::move(then)] { then({}); };
  } else if (qp.IsDatagram()) {
    shard.deferred.emplace_back([then = std::move(then)] { then({}); });
  } else {
    shard.AskNic(request, std::move(then));
  }
}

void StartLink(ShardState& shard, QueuePair& qp) {
  qp.link.nonce = shard.host.Random() | 1;
  qp.link.source = *qp.context->container->addresses.At(qp.attributes.path.source_index);
  qp.link.priority = qp.context->container->grant.terms.priority;
  if (!qp.link.IsOutside()) return OfferLink(shard, qp);
  // RDMA-CM has done the agreeing.
  const cm::OutsideEnd& end = *qp.link.admission->outside;
  qp.link.peer = {{end.gid, end.lid, end.mtu}, end.qpn, {}, qp.link.nonce};
  qp.link.peer_ready = true;
}

void OfferLink(ShardState& shard, QueuePair& qp) {
  if (qp.link.IsOutside()) return;
  const peer::Connection connection = ConnectionOf(qp);
  // The directory may be behind what the peer itself has said.
  if (!qp.link.peer)
    qp.link.peer_node = shard.host.Locate(connection.tenant, connection.to.address);
  if (qp.link.pause.IsUnderWay()) return TellPause(shard, qp, /*wants_answer=*/true);
  TellEnd(shard, qp, /*wants_answer=*/true);
}

void ForgetPeerEnd(QueuePair& qp) {
  qp.link.peer.reset();
  qp.link.peer_ready = false;
  qp.link.peer_retries_for_ever = false;
  qp.keys.awaited.reset();
  qp.keys.remote_epoch = 0;
}

void DropLink(ShardState& shard, QueuePair& qp, const peer::Connection& connection) {
  FinishTally(shard, qp, connection);
  // The peer of one that has left never knew of this end.
  if (qp.link.peer_node && !qp.context->IsAway())
    shard.Tell(*qp.link.peer_node, peer::Unlink{connection, qp.link.nonce});
  qp.link.peer_node.reset();
  qp.link.nonce = 0;
  CancelPause(qp);
  ForgetPeerEnd(qp);
}

void OnContactChanged(ShardState& shard, NodeId node, bool reachable) {
  if (reachable) ForgetKeysOf(shard, node);
  for (QueuePair* qp : shard.flows) {
    if (qp == nullptr || qp->link.peer_node != node) continue;
    // The peer may have gone unannounced. Only RC has sequence numbers that keep its packets from
    // whichever QP gets that number next.
    if (reachable || qp->creation.type == QpType::kUc) qp->link.peer_ready = false;
    if (reachable) {
      qp->keys.awaited.reset();
      OfferLink(shard, *qp);
    }
    Reconcile(shard, *qp);
  }
}

void OnDirectoryChanged(ShardState& shard) {
  for (QueuePair* qp : shard.flows) {
    if (qp == nullptr || qp->link.nonce == 0 || qp->link.peer) continue;
    // A peer that has moved makes the offer itself.
    if (qp->link.pause.stage == Pause::Stage::kRelinking && !qp->link.pause.offers) continue;
    const peer::Connection connection = ConnectionOf(*qp);
    const std::optional<NodeId> node = shard.host.Locate(connection.tenant, connection.to.address);
    if (node && node != qp->link.peer_node) OfferLink(shard, *qp);
  }
}

void FailQp(ShardState& shard, QueuePair& qp, std::optional<AsyncEvent> event) {
  if (qp.attributes.state == kError || qp.attributes.state == kReset || qp.context->IsAway())
    return;
  qp.attributes.state = kError;
  qp.attributes.draining = false;
  if (event) RaiseAsyncEvent(shard, qp, *event);
  Reconcile(shard, qp);
}

peer::Connection ConnectionOf(const QueuePair& qp) {
  return {.tenant = qp.context->container->tenant->id,
          .from = {qp.link.source, qp.qpn},
          .to = {qp.attributes.path.destination.Address(), qp.attributes.peer_qpn}};
}

QueuePair* FindConnected(ShardState& shard, NodeId from, const peer::Connection& connection) {
  QueuePair* qp = shard.FindQp(connection.tenant, connection.to);
  if (qp == nullptr || qp->link.nonce == 0 || qp->link.IsOutside() ||
      qp->link.source != connection.to.address || ConnectionOf(*qp).to != connection.from)
    return nullptr;
  // A node speaks only for the addresses that it hosts now, or hosted when it was last heard from.
  if (qp->link.peer_node != from &&
      shard.host.Locate(connection.tenant, connection.from.address) != from) {
    return nullptr;
  }
  return qp;
}

void OnMessage(ShardState& shard, NodeId from, const peer::Link& message) {
  QueuePair* qp = FindConnected(shard, from, message.connection);
  if (qp == nullptr || qp->attributes.state == kError) return AnswerInVain(shard, from, message);
  Link& link = qp->link;
  if (link.peer != message.end) {
    OnPeerEndGone(shard, *qp);
  } else if (link.pause.IsUnderWay()) {
    return TellPause(shard, *qp, /*wants_answer=*/false);
  }
  if (qp->context->IsHeld()) {
    AnswerInVain(shard, from, message);
    return Reconcile(shard, *qp);
  }
  link.peer_node = from;
  link.peer = message.end;
  link.peer_ready = message.receiving_from == link.nonce;
  link.peer_retries_for_ever = message.retries_for_ever;
  // A NIC with no line connects at once, and the peer is told of that anyway.
  const bool connects_now = shard.copies && !link.connected_to && !link.busy && link.state == kInit;
  if (message.wants_answer && !connects_now) TellEnd(shard, *qp, /*wants_answer=*/false);
  Reconcile(shard, *qp);
}

void OnMessage(ShardState& shard, NodeId from, const peer::Unlink& message) {
  QueuePair* qp = FindConnected(shard, from, message.connection);
  if (qp == nullptr || !qp->link.peer || qp->link.peer->nonce != message.nonce) return;
  OnPeerEndGone(shard, *qp);
  qp->link.pause.patient_until = {};
  if (message.severed) FailQp(shard, *qp, AsyncEvent::kQpFatal);
  Reconcile(shard, *qp);
}

}  // namespace freeflow
