#include "core/connection/connections.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace freeflow {
namespace {

using enum QpState;

// Both nodes must start a direction from the same number, and from a new one if either end is new.
uint32_t FirstPsn(uint64_t sender_nonce, uint64_t receiver_nonce) {
  return static_cast<uint32_t>(sender_nonce ^ (receiver_nonce >> 32)) & 0xffffff;
}

// 1.28 ms. The code 0, which RDMA-CM sets, is the longest: 655 ms.
constexpr uint8_t kShortRnrTimer = 14;

bool RetriesForEver(const QueuePair& qp) { return qp.link.settings.rnr_retry == kEndlessRnrRetry; }

IngressLimit IngressLimitOf(const QueuePair& qp) {
  const Container& container = *qp.context->container;
  const IngressLimit limit{container.id, container.grant.ingress_bits,
                           container.tenant->grant.ingress_bits};
  return limit.limits() && !container.addresses.Has(ConnectionOf(qp).to.address) ? limit
                                                                                 : IngressLimit{};
}

}  // namespace

Connections::Connections(Runtime& runtime, Registry& registry, Events& events, Firewall& firewall,
                         TrafficCounters& traffic, SendPoller& poller, ReceivePath& receives,
                         RkeyCache& rkeys, CompletionWriter& completions, SendPath& sends,
                         Quiescer& quiescer, shares::Aggregates& aggregates, DirectLinks& direct,
                         LentLinks& lent)
    : runtime_(runtime),
      registry_(registry),
      events_(events),
      firewall_(firewall),
      traffic_(traffic),
      poller_(poller),
      receives_(receives),
      rkeys_(rkeys),
      completions_(completions),
      sends_(sends),
      quiescer_(quiescer),
      aggregates_(aggregates),
      direct_(direct),
      lent_(lent) {}

nic::QpSettings Connections::SettingsFor(const QueuePair& qp, QpState state,
                                         const std::optional<peer::End>& peer) const {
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
  settings.traffic_class = wanted.path.traffic_class;
  settings.service_level = wanted.path.service_level & 0xf;
  if (outside != nullptr) settings.resolved_path = outside->path;
  if (state == kReadyToReceive) return settings;
  // For such a peer a receive may reach the NIC after its message, though the program posted it in
  // time. The timer then costs that message its delay, and the peer never counts the retries.
  if (qp.link.peer_retries_for_ever && !runtime_.capabilities().asks_for_receives &&
      (wanted.min_rnr_timer == 0 || wanted.min_rnr_timer > kShortRnrTimer))
    settings.min_rnr_timer = kShortRnrTimer;
  settings.send_psn = outside != nullptr ? outside->send_psn : FirstPsn(qp.link.nonce, peer->nonce);
  settings.timeout = wanted.timeout;
  settings.retry_count = wanted.retry_count;
  settings.rnr_retry = wanted.rnr_retry;
  settings.max_outgoing_reads = wanted.max_outgoing_reads;
  const Container& container = *qp.context->container;
  settings.rate_kbps = std::min<uint64_t>(container.grant.flow_limit.bits / 1000, UINT32_MAX);
  if (!runtime_.nic_copies()) return settings;
  settings.tenant = container.tenant->id;
  settings.weight = container.tenant->grant.terms.ScaledWeight();
  return settings;
}

std::optional<QpState> Connections::NextPhysicalState(const QueuePair& qp) const {
  const Pairing& link = qp.link;
  const QpState wanted = qp.attributes.state;
  if (wanted == link.state && (wanted == kReset || wanted == kError)) return std::nullopt;
  if (wanted == kReset) return kReset;
  if (link.state == kReset) return kInit;
  if (wanted == kError) return kError;
  if (qp.IsDatagram() || link.pause.IsUnderWay()) return std::nullopt;
  if (link.pause.stage == Pause::Stage::kResetting)
    return qp.send.ring.in_flight() == 0 ? std::optional(kReset) : std::nullopt;
  if (link.peer && !link.connected_to) return kReadyToReceive;
  if ((link.peer || qp.lent) && link.peer != link.connected_to && qp.send.ring.in_flight() == 0)
    return kReset;
  if (link.state == kReadyToReceive && wanted != kReadyToReceive) return kReadyToSend;
  if (SettingsFor(qp, link.state, link.connected_to) != link.settings) return link.state;
  return std::nullopt;
}

// One that is only making its link again was judged before.
bool Connections::AwaitsProfiles(const QueuePair& qp) const {
  const peer::Connection connection = ConnectionOf(qp);
  return !qp.link.peer && qp.link.pause.stage == Pause::Stage::kNone &&
         firewall_.MustWait(*qp.context->container, connection.from.address, connection.to.address);
}

void Connections::TellEnd(const QueuePair& qp, bool wants_answer) {
  const Pairing& link = qp.link;
  if (!link.peer_node || qp.attributes.state == kError || qp.context->IsHeld() ||
      link.pause.IsUnderWay() || link.pause.stage == Pause::Stage::kResetting)
    return;
  peer::Handshake message{.connection = ConnectionOf(qp),
                          .end = {qp.context->nic().capabilities().address, link.qpn, qp.pd->domain,
                                  link.nonce, qp.context->rail->id},
                          .wants_answer = wants_answer,
                          .retries_for_ever = RetriesForEver(qp),
                          .resumes = link.pause.stage == Pause::Stage::kRelinking,
                          .ingress = IngressLimitOf(qp),
                          .direct = direct_.OfferEnd(qp)};
  if (link.connected_to) message.receiving_from = link.connected_to->nonce;
  runtime_.Send(*link.peer_node, message);
}

void Connections::OnPhysicalTransition(QueuePair& qp, QpState from) {
  if (qp.link.state == from) return;
  receives_.ReviewReceiveWaits(qp);
  switch (qp.link.state) {
    case kReset:
      qp.receive.ring.Rewind();
      qp.send.messages = qp.receive.messages = 0;
      quiescer_.Thaw(qp);
      if (qp.lent) lent_.OnReset(qp);
      break;
    case kInit:
      receives_.OpenReceives(qp);
      break;
    case kReadyToReceive:
      TellEnd(qp, /*wants_answer=*/false);
      break;
    case kReadyToSend:
      if (RetriesForEver(qp) && !runtime_.capabilities().asks_for_receives)
        TellEnd(qp, /*wants_answer=*/false);
      break;
    case kError:
      quiescer_.Thaw(qp);
      sends_.AbandonSends(qp);
      ReceivePath::WantReceives(qp.receive, true);
      completions_.FlushSends(qp);
      completions_.FlushReceives(qp);
      if (!std::exchange(qp.link.failed_before_migration, false) && qp.srq != nullptr)
        events_.RaiseAsyncEvent(qp, AsyncEvent::kLastReceiveReached);
      break;
    default:
      break;
  }
}

void Connections::ModifyPhysical(QueuePair& qp, QpState to) {
  Pairing& link = qp.link;
  std::optional<peer::End> peer = to == kReadyToReceive ? link.peer : link.connected_to;
  if (to == kReset) {
    peer.reset();
    link.connected_to.reset();
  }
  if (to == kReset || to == kError) qp.receive.open = false;
  const nic::ModifyQp request{link.qpn, to, SettingsFor(qp, to, peer)};
  link.busy = true;
  AskNicAbout(qp, request, [this, &qp, request, peer](const nic::ControlResult& result) {
    qp.link.busy = false;
    // If the NIC refuses Reset or Error, nothing else is left to try.
    if (result.error != 0 && request.state != kReset && request.state != kError) {
      if (auto settled = std::exchange(qp.link.on_settled, nullptr)) settled(result.error);
      // Error is reached through Init, so a QP that could not get there counts as having done so.
      if (qp.link.state == kReset) qp.link.state = kInit;
      FailQp(qp, AsyncEvent::kQpFatal);
    } else {
      const QpState from = std::exchange(qp.link.state, request.state);
      qp.link.settings = request.settings;
      qp.link.connected_to = peer;
      OnPhysicalTransition(qp, from);
    }
    Reconcile(qp);
  });
}

// A turn would only find that it has to wait.
bool Connections::WaitsOutPause(const QueuePair& qp) const {
  return qp.link.pause.stage != Pause::Stage::kNone && runtime_.now() < qp.link.pause.wait_until &&
         (qp.context->IsHeld() || qp.send.timer != kNever);
}

void Connections::FinishDraining(QueuePair& qp) {
  if (!qp.attributes.draining || qp.send.ring.in_flight() != 0 || qp.context->IsAway() ||
      !qp.IsInStep())
    return;
  qp.attributes.draining = false;
  if (qp.attributes.notify_when_drained) events_.RaiseAsyncEvent(qp, AsyncEvent::kSendQueueDrained);
}

// The library must have stopped before a reset, and have posted its receives before a connection.
bool Connections::AwaitsBorrower(QueuePair& qp, std::optional<QpState> next) {
  if (!qp.link.busy) qp.lent->is_resetting = next == kReset;
  lent_.GiveOrders(qp);
  return !qp.lent->has_obeyed && (next == kReset || next == kReadyToReceive);
}

void Connections::Reconcile(QueuePair& qp) {
  Pairing& link = qp.link;
  if (qp.lent) {
    const QpState state = qp.attributes.state;
    if (lent_.TakeReport(qp) && state != kError && state != kReset) return FailQp(qp, std::nullopt);
    if (link.pause.stage != Pause::Stage::kNone) lent_.GiveOrders(qp);
  }
  if (link.pause.stage != Pause::Stage::kNone) quiescer_.AdvancePause(qp);
  const bool linked = link.state == kReadyToSend && link.peer_ready &&
                      link.peer == link.connected_to && link.pause.stage == Pause::Stage::kNone;
  qp.send.open = qp.attributes.state == kReadyToSend && (linked || qp.IsDatagram()) &&
                 !qp.context->closing && !qp.context->IsHeld();
  if (qp.send.open && linked && !qp.lent) aggregates_.Join(qp);
  direct_.Review(qp);
  receives_.ReviewReceiveWaits(qp);
  const std::optional<QpState> next = link.on_destroyed ? std::nullopt : NextPhysicalState(qp);
  if (qp.lent && !link.on_destroyed && AwaitsBorrower(qp, next)) return poller_.Unblock(qp);
  if (link.busy) return;
  if (link.on_destroyed) {
    link.busy = true;
    qp.receive.open = false;
    AskNicAbout(qp, nic::DestroyQp{link.qpn},
                [then = link.on_destroyed](const nic::ControlResult&) { then(); });
    return;
  }
  if (next) return ModifyPhysical(qp, *next);
  FinishDraining(qp);
  if (!WaitsOutPause(qp)) poller_.Unblock(qp);
  if (auto settled = std::exchange(link.on_settled, nullptr)) settled(0);
}

void Connections::AskNicAbout(const QueuePair& qp, const nic::ControlRequest& request,
                              NicContinuation then) {
  if (IsScattering(qp)) {
    qp.relayed->when_idle = [then = std::move(then)] { then({}); };
  } else if (qp.IsDatagram()) {
    runtime_.Defer([then = std::move(then)] { then({}); });
  } else {
    runtime_.AskNic(*qp.context->rail, request, std::move(then));
  }
}

void Connections::StartLink(QueuePair& qp) {
  qp.link.nonce = runtime_.host().Random() | 1;
  qp.link.source = qp.context->container->addresses.At(qp.attributes.path.source_index);
  qp.link.priority = qp.context->container->grant.terms.priority;
  if (!qp.link.IsOutside()) return OfferLink(qp);
  // RDMA-CM has done the agreeing.
  const cm::OutsideEnd& end = *qp.link.admission->outside;
  qp.link.peer = {{end.gid, end.lid, end.mtu}, end.qpn, {}, qp.link.nonce};
  qp.link.peer_ready = true;
  qp.link.peer_ingress = {};
}

void Connections::OfferLink(QueuePair& qp) {
  if (qp.link.IsOutside()) {
    qp.context->was_reached = true;  // nothing would say so
    return;
  }
  // OnDirectoryChanged() makes the offer later.
  if (AwaitsProfiles(qp)) return qp.link.peer_node.reset();
  const peer::Connection connection = ConnectionOf(qp);
  // The directory may be behind what the peer itself has said.
  if (!qp.link.peer)
    qp.link.peer_node = runtime_.host().Locate(connection.tenant, connection.to.address);
  if (qp.link.pause.IsUnderWay()) return quiescer_.TellPause(qp, /*wants_answer=*/true);
  TellEnd(qp, /*wants_answer=*/true);
}

void Connections::DropLink(QueuePair& qp, const peer::Connection& connection) {
  traffic_.Report(qp, connection);
  // The peer of one that has left never knew of this end.
  if (qp.link.peer_node && !qp.context->IsAway())
    runtime_.Send(*qp.link.peer_node, peer::Unlink{connection, qp.link.nonce});
  qp.link.peer_node.reset();
  qp.link.nonce = 0;
  Quiescer::CancelPause(qp);
  ForgetPeerEnd(qp);
}

void Connections::OnContactChanged(NodeId node, bool reachable) {
  if (reachable) rkeys_.ForgetKeysOf(node);
  for (QueuePair* qp : registry_.flows()) {
    if (qp == nullptr || qp->link.peer_node != node) continue;
    // The peer may have gone unannounced. Only RC has sequence numbers that keep its packets from
    // whichever QP gets that number next.
    if (reachable || qp->creation.type == QpType::kUc) qp->link.peer_ready = false;
    if (reachable) {
      qp->keys.awaited.reset();
      OfferLink(*qp);
    }
    Reconcile(*qp);
  }
}

void Connections::OnDirectoryChanged() {
  for (QueuePair* qp : registry_.flows()) {
    if (qp == nullptr || qp->link.nonce == 0 || qp->link.peer) continue;
    // A peer that has moved makes the offer itself.
    if (qp->link.pause.stage == Pause::Stage::kRelinking && !qp->link.pause.offers) continue;
    const peer::Connection connection = ConnectionOf(*qp);
    const std::optional<NodeId> node =
        runtime_.host().Locate(connection.tenant, connection.to.address);
    if (node && node != qp->link.peer_node) OfferLink(*qp);
  }
}

void Connections::FailQp(QueuePair& qp, std::optional<AsyncEvent> event) {
  if (qp.attributes.state == kError || qp.attributes.state == kReset || qp.context->IsAway())
    return;
  qp.attributes.state = kError;
  qp.attributes.draining = false;
  if (event) events_.RaiseAsyncEvent(qp, *event);
  Reconcile(qp);
}

void Connections::TellGrants(const Tenant& tenant) {
  for (const QueuePair* qp : registry_.flows()) {
    if (qp != nullptr && qp->context->container->tenant == &tenant && qp->link.connected_to)
      TellEnd(*qp, /*wants_answer=*/false);
  }
}

void Connections::OnPhysicalFailure(QueuePair& qp, AsyncEvent cause) {
  // A device's flushed receives can come before its event, and have then failed the QP already.
  if (qp.attributes.state == kError && !qp.context->IsAway()) events_.RaiseAsyncEvent(qp, cause);
  FailQp(qp, cause);
}

void Connections::OnMessage(NodeId from, const peer::Handshake& message) {
  QueuePair* qp = registry_.FindConnected(from, message.connection);
  if (qp == nullptr || qp->attributes.state == kError) return quiescer_.AnswerInVain(from, message);
  Pairing& link = qp->link;
  if (AwaitsProfiles(*qp)) return link.peer_node.reset();
  if (link.peer != message.end) {
    quiescer_.OnPeerEndGone(*qp);
  } else if (link.pause.IsUnderWay()) {
    return quiescer_.TellPause(*qp, /*wants_answer=*/false);
  }
  if (qp->context->IsHeld()) {
    quiescer_.AnswerInVain(from, message);
    return Reconcile(*qp);
  }
  link.peer_node = from;
  link.peer = message.end;
  link.peer_rail = message.end.rail;
  link.peer_ingress = message.ingress;
  link.peer_ready = message.receiving_from == link.nonce;
  link.peer_retries_for_ever = message.retries_for_ever;
  // The peer gets this end's export only once it has said that it is willing.
  const bool is_newly_willing =
      !std::exchange(link.peer_direct, message.direct).is_willing && message.direct.is_willing;
  // A NIC with no line connects at once, and the peer is told of that anyway.
  const bool connects_now =
      runtime_.nic_copies() && !link.connected_to && !link.busy && link.state == kInit;
  if ((message.wants_answer || is_newly_willing) && !connects_now)
    TellEnd(*qp, /*wants_answer=*/false);
  Reconcile(*qp);
}

void Connections::OnMessage(NodeId from, const peer::Unlink& message) {
  QueuePair* qp = registry_.FindConnected(from, message.connection);
  if (qp == nullptr || !qp->link.peer || qp->link.peer->nonce != message.nonce) return;
  quiescer_.OnPeerEndGone(*qp);
  qp->link.pause.wait_until = {};
  if (message.severed) FailQp(*qp, AsyncEvent::kQpFatal);
  Reconcile(*qp);
}

void Connections::EnforceRules(const Tenant& tenant) {
  // Neighbouring QPs mostly join the same two addresses, and the rules may be many.
  std::optional<std::tuple<const Container*, Gid, Gid>> decided;
  bool allowed = false;
  for (QueuePair* qp : registry_.flows()) {
    // One that is away is judged when it resumes.
    if (qp == nullptr || !NamesPeer(*qp, qp->attributes) || qp->context->IsAway()) continue;
    Container& container = *qp->context->container;
    if (container.tenant != &tenant) continue;
    const peer::Connection connection = ConnectionOf(*qp);
    const std::pair ends(connection.from.address, connection.to.address);
    const std::optional<Admission>& admission = qp->link.admission;
    const std::tuple pair(&container, ends.first, ends.second);
    if (decided != pair || admission)
      allowed = firewall_.Admits(container, ends.first, ends.second, admission);
    decided = admission ? std::nullopt : std::optional(pair);
    // A pod that has been deleted may still run, on a node that is cut off.
    const bool has_gone = qp->link.peer && !qp->link.IsOutside() &&
                          !firewall_.Knows(container, ends.first, ends.second);
    if (allowed && !has_gone && container.addresses.Has(ends.first)) continue;
    container.traffic.denials += !allowed;
    // The peer's host may be cut off from the orchestrator, and so not know.
    if (qp->link.peer_node) {
      runtime_.Send(*qp->link.peer_node,
                    peer::Unlink{connection, qp->link.nonce, /*severed=*/true});
    }
    FailQp(*qp, AsyncEvent::kQpFatal);
  }
  for (const Container* container : tenant.containers) {
    if (direct_.NeedsReclaim(*container)) runtime_.host().OnReclaimNeeded(container->id);
  }
}

}  // namespace freeflow
