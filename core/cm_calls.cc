#include "core/cm_calls.h"

#include <algorithm>
#include <cerrno>

#include "core/cm_events.h"
#include "core/cm_ids.h"
#include "core/cm_ports.h"
#include "core/cm_resolution.h"
#include "core/connection_guard.h"
#include "core/link.h"

namespace freeflow {
namespace {

using Kind = cm::Message::Kind;
using Stage = CmId::Stage;
using std::chrono::milliseconds;

// The peer's router must show itself this soon. Its program may take much longer: an MPI rank
// answers only when it next calls the library.
constexpr Duration kWaitForRouter = std::chrono::seconds(15);
constexpr Duration kWaitForProgram = std::chrono::minutes(10);
constexpr Duration kWaitForListener = milliseconds(200);
constexpr Duration kLeastRetryDelay = milliseconds(2);
constexpr Duration kMostRetryDelay = milliseconds(500);
constexpr Duration kTimewait = std::chrono::seconds(1);
constexpr Duration kAskingInterval = milliseconds(50);
constexpr size_t kEndedCallsKept = 4096;

// The status of a failed datagram lookup (enum ib_cm_sidr_status).
constexpr int32_t kNoSuchService = 1;
constexpr int32_t kServiceRefuses = 2;

cm::Message Denial(cm::Cause cause) {
  return {.kind = Kind::kEnd, .status = cm::reject_reason::kByProgram, .cause = cause};
}

void Send(ShardState& shard, NodeId to, const cm::Message& message) {
  to == kOutside ? shard.nic.TellOutside(message) : shard.Tell(to, message);
}

void Tell(ShardState& shard, const CmId& id, cm::Message message) {
  message.call = id.call;
  message.to_caller = !id.admission.started_here;
  if (id.node != kOutside && message.kind != Kind::kRequest) {
    message.tenant = id.context->container->tenant->id;
    message.to.address = id.view.peer_gid;
    message.from.address = id.view.own_gid;
  }
  Send(shard, id.node, message);
}

void Answer(ShardState& shard, NodeId to, const cm::Message& question, cm::Message answer) {
  answer.call = question.call;
  answer.to_caller = !question.to_caller;
  if (to != kOutside) {
    answer.tenant = question.tenant;
    answer.from.address = question.to.address;
    answer.to.address = question.from.address;
  }
  Send(shard, to, answer);
}

// The message that goes with the ID's stage.
void TellStage(ShardState& shard, const CmId& id, bool wants_answer = false) {
  cm::Message message{.kind = id.stage == Stage::kConnected ? Kind::kReady : Kind::kPending};
  if (id.stage == Stage::kAccepted) message = {.kind = Kind::kAccept, .offer = id.offer};
  if (id.stage == Stage::kCalling) {
    message = {.kind = Kind::kRequest,
               .offer = id.offer,
               .tenant = id.context->container->tenant->id,
               .space = id.space,
               .type = id.type,
               .from = {id.view.own_gid, id.view.source.port},
               .to = id.view.destination,
               .by_loopback = id.by_loopback};
  }
  message.wants_answer = wants_answer;
  Tell(shard, id, message);
}

void FollowPeer(ShardState& shard, CmId& id) {
  if (id.node == kOutside) return;
  id.node =
      shard.host.Locate(id.context->container->tenant->id, id.view.peer_gid).value_or(id.node);
}

void WaitFor(ShardState& shard, CmId& id, Duration patience) {
  id.retry_delay = {};
  SetCmTimer(shard, id, std::min(shard.now + patience, id.waiting_since + kWaitForProgram));
}

void Enter(ShardState& shard, CmId& id, NodeId node, uint64_t call) {
  id.node = node;
  id.call = call;
  shard.cm.calls[id.CallKey()] = &id;
}

void NotePeer(CmId& id, const cm::Message& message) {
  id.peer_qpn = VirtualQpn{message.offer.qpn};
  if (id.node == kOutside) id.admission.outside = message.outside;
  id.context->container->introducers.emplace(std::pair(id.view.peer_gid, *id.peer_qpn), &id);
}

void Close(ShardState& shard, CmId& id) {
  Container& container = *id.context->container;
  id.stage = Stage::kClosed;
  SetCmTimer(shard, id, kNever);
  shard.cm.calls.erase(id.CallKey());
  shard.cm.unanswered.erase(&id);
  if (id.peer_qpn) {
    const auto [first, last] = container.introducers.equal_range({id.view.peer_gid, *id.peer_qpn});
    container.introducers.erase(
        std::find_if(first, last, [&](const auto& entry) { return entry.second == &id; }));
  }
  // The host outside may give its QP's number to another tenant's connection next.
  QueuePair* qp = id.outside_user ? shard.FindQp(container.tenant->id,
                                                 {container.addresses.Primary(), *id.outside_user})
                                  : nullptr;
  if (qp != nullptr && qp->link.IsOutside()) FailQp(shard, *qp, std::nullopt);
}

void RememberEnd(CmTables& tables, const CmId& id, const cm::Message& end) {
  if (id.node == kOutside ||
      !tables.ended.try_emplace(id.CallKey(), id.stage == Stage::kConnected, end).second)
    return;
  tables.ended_order.push_back(id.CallKey());
  if (tables.ended_order.size() <= kEndedCallsKept) return;
  tables.ended.erase(tables.ended_order.front());
  tables.ended_order.pop_front();
}

void ReportEnd(ShardState& shard, CmId& id, Stage was, const cm::Message& end) {
  abi::CmEvent event{.kind = cm::Event::kRejected, .cause = end.cause, .status = end.status};
  event.offer = end.offer;
  if (id.IsDatagram()) {
    if (was != Stage::kCalling) return;
    event.kind = cm::Event::kUnreachable;
    if (end.status > 0)
      event.status =
          end.status == cm::reject_reason::kNoListener ? kNoSuchService : kServiceRefuses;
  } else if (was == Stage::kConnected) {
    event = {cm::Event::kDisconnected, end.cause};
  } else if (end.status < 0) {
    event.kind = cm::Event::kUnreachable;
  }
  if (id.hears_events) RaiseCmEvent(shard, id, event);
}

// Why the ID may not call its destination, if it may not.
cm::Cause CheckCall(const ShardState& shard, const CmId& id, bool outside) {
  const Container& container = *id.context->container;
  const abi::CmView& view = id.view;
  if (!outside) {
    return Admits(shard, container, view.own_gid, view.peer_gid, id.admission) ? cm::Cause::kNone
                                                                               : cm::Cause::kRules;
  }
  if (id.space != cm::PortSpace::kTcp ||
      !container.grant.outside.AllowsCall(view.peer_gid, id.admission.port))
    return cm::Cause::kNotOutbound;
  if (!shard.nic.capabilities().reaches_outside) return cm::Cause::kNoRealNic;
  return container.virtual_regions == 0 ? cm::Cause::kNone : cm::Cause::kVirtualKeys;
}

// A host outside must be given the number of the physical QP, which must be the container's own.
bool RevealQp(ShardState& shard, CmId& id) {
  const Container& container = *id.context->container;
  const QueuePair* qp =
      shard.FindQp(container.tenant->id, {id.view.own_gid, VirtualQpn{id.offer.qpn}});
  if (qp == nullptr || qp->context->container != &container || qp->creation.type != QpType::kRc ||
      id.outside_user.value_or(qp->qpn) != qp->qpn) {
    return false;
  }
  id.outside_user = qp->qpn;
  id.offer.qpn = Raw(qp->link.qpn);
  return true;
}

// Puts a request for a published port in the terms of the container behind it. Null if none is.
Container* Redirect(ShardState& shard, cm::Message& request) {
  Container* const* container = Find(shard.cm.published, request.to.port);
  if (container == nullptr) return nullptr;
  const auto& published = (*container)->grant.outside.published;
  request.tenant = (*container)->tenant->id;
  request.to = {
      OwnAddressLike(**container, request.from.address),
      std::ranges::find(published, request.to.port, &OutsideAccess::Published::host_port)->port};
  return *container;
}

void Ring(ShardState& shard, CmId& listener, CmId& callee, const cm::Message& request) {
  callee.stage = Stage::kCalled;
  callee.hears_events = false;
  callee.listener = &listener;
  listener.unannounced.insert(callee.handle);
  callee.view = {.source = request.to,
                 .destination = request.from,
                 .own_gid = request.by_loopback ? request.from.address : request.to.address,
                 .peer_gid = request.from.address,
                 .on_device = true,
                 .has_route = true};
  if (request.by_loopback) callee.view.destination.address = cm::LoopbackLike(request.to.address);
  NotePeer(callee, request);
  RaiseCmEvent(
      shard, callee,
      {.kind = cm::Event::kConnectRequest, .listener = listener.handle, .offer = request.offer});
  TellStage(shard, callee);
}

void OnRequest(ShardState& shard, NodeId from, cm::Message request) {
  const auto answer = [&](const cm::Message& message) { Answer(shard, from, request, message); };
  const bool outside = from == kOutside;
  const uint16_t host_port = request.to.port;
  const Container* published = outside ? Redirect(shard, request) : nullptr;
  // A node speaks only for its own addresses. The directory may be about to say that this is one.
  if (!outside && shard.host.Locate(request.tenant, request.from.address) != from)
    return answer({.kind = Kind::kBusy});
  CmId* listener =
      outside && published == nullptr ? nullptr : FindListener(shard, request, published);
  if (listener == nullptr &&
      shard.IsAbsent(request.tenant,
                     request.by_loopback ? request.from.address : request.to.address))
    return answer({.kind = Kind::kBusy});
  if (listener == nullptr)
    return answer({.kind = Kind::kEnd, .status = cm::reject_reason::kNoListener});

  Container& container = *listener->context->container;
  const Admission admission{request.to.port, /*started_here=*/false};
  const Gid& own = request.by_loopback ? request.from.address : request.to.address;
  if (outside ? !container.grant.outside.AllowsCaller(request.from.address, admission.port,
                                                      host_port) ||
                    container.virtual_regions != 0
              : !Admits(shard, container, own, request.from.address, admission)) {
    ++container.traffic.denials;
    return answer(Denial(cm::Cause::kRules));
  }
  if (listener->unannounced.size() >= listener->backlog) return answer({.kind = Kind::kBusy});
  CmId* callee =
      CreateCmId(shard, *listener->context, *listener->channel, request.space, request.type);
  if (callee == nullptr)
    return answer({.kind = Kind::kEnd, .status = cm::reject_reason::kNoResources});
  callee->admission = admission;
  Enter(shard, *callee, from, request.call);
  Ring(shard, *listener, *callee, request);
}

void AnswerForNoCall(ShardState& shard, NodeId from, const cm::Message& question) {
  const EndedCall* ended =
      Find(shard.cm.ended, {question.call, question.to_caller, from == kOutside});
  if (ended != nullptr) {
    if (ended->was_established && question.kind == Kind::kAccept)
      Answer(shard, from, question, {.kind = Kind::kReady});
    Answer(shard, from, question, ended->end);
  } else if (question.kind == Kind::kRequest && !question.to_caller) {
    OnRequest(shard, from, question);
  } else if (!shard.IsAbsent(question.tenant, question.to.address)) {
    Answer(shard, from, question, {.kind = Kind::kEnd, .status = cm::reject_reason::kTimeout});
  }
}

// Programs such as perftest agree over one connection to make a second, and count on the listener
// being there before the call is. Here a call is fast enough to come first.
bool MayHaveComeEarly(const ShardState& shard, const CmId& id, const cm::Message& end) {
  const auto& introducers = id.context->container->introducers;
  const auto other = introducers.lower_bound({id.view.peer_gid, {}});
  return end.kind == Kind::kEnd && end.status == cm::reject_reason::kNoListener &&
         id.stage == Stage::kCalling && id.node != kOutside &&
         shard.now < id.waiting_since + kWaitForListener && other != introducers.end() &&
         other->first.first == id.view.peer_gid;
}

void OnAccepted(ShardState& shard, CmId& id, const cm::Message& message) {
  SetCmTimer(shard, id, kNever);
  NotePeer(id, message);
  id.stage = id.IsDatagram() ? Stage::kConnected : Stage::kAnswered;
  RaiseCmEvent(shard, id,
               {.kind = id.IsDatagram() ? cm::Event::kEstablished : cm::Event::kConnectResponse,
                .offer = message.offer});
}

void OnTimer(ShardState& shard, CmId& id) {
  if (id.stage == Stage::kResolving) {
    GiveUpResolving(shard, id);
  } else if (id.stage == Stage::kClosed) {
    RaiseCmEvent(shard, id, {cm::Event::kTimewaitExit});
  } else if (id.retry_delay != Duration{} && shard.now < id.waiting_since + kWaitForProgram) {
    FollowPeer(shard, id);
    TellStage(shard, id);
    WaitFor(shard, id, kWaitForRouter);
  } else {
    HangUp(shard, id, {.status = cm::reject_reason::kTimeout});
    ReportEnd(shard, id, Stage::kCalling, {.status = -ETIMEDOUT});
  }
}

}  // namespace

void Call(ShardState& shard, CmId& id) {
  Container& container = *id.context->container;
  const std::optional<NodeId> node = shard.host.Locate(container.tenant->id, id.view.peer_gid);
  id.admission = {id.view.destination.port, /*started_here=*/true};
  id.stage = Stage::kClosed;
  if (!node && !container.grant.outside.AllowsCall(id.view.peer_gid, std::nullopt)) {
    ReportEnd(shard, id, Stage::kCalling,
              {.status = -EHOSTUNREACH, .cause = cm::Cause::kUnknownAddress});
  } else if (const cm::Cause cause = CheckCall(shard, id, !node); cause != cm::Cause::kNone) {
    ++container.traffic.denials;
    ReportEnd(shard, id, Stage::kCalling, Denial(cause));
  } else if (!node && !RevealQp(shard, id)) {
    ReportEnd(shard, id, Stage::kCalling, {.status = -EINVAL});
  } else {
    id.stage = Stage::kCalling;
    id.waiting_since = shard.now;
    Enter(shard, id, node.value_or(kOutside), shard.host.Random());
    WaitFor(shard, id, node ? kWaitForRouter : kWaitForProgram);
    TellStage(shard, id);
  }
}

void Accept(ShardState& shard, CmId& id) {
  id.hears_events = true;
  if (id.node == kOutside && !RevealQp(shard, id)) {
    BreakOff(shard, id, {.status = cm::reject_reason::kNoResources});
    return;
  }
  id.stage = Stage::kAccepted;
  TellStage(shard, id);
  // A datagram lookup has no third step, and no connection.
  if (id.IsDatagram()) return Close(shard, id);
  id.waiting_since = shard.now;
  WaitFor(shard, id, kWaitForProgram);
}

void Establish(ShardState& shard, CmId& id) {
  id.stage = Stage::kConnected;
  TellStage(shard, id);
}

void HangUp(ShardState& shard, CmId& id, cm::Message end) {
  end.kind = Kind::kEnd;
  Tell(shard, id, end);
  RememberEnd(shard.cm, id, end);
  Close(shard, id);
}

void BreakOff(ShardState& shard, CmId& id, const cm::Message& end) {
  const Stage was = id.stage;
  HangUp(shard, id, end);
  ReportEnd(shard, id, was, end);
}

void Disconnect(ShardState& shard, CmId& id) {
  if (id.stage == Stage::kAccepted || id.stage == Stage::kConnected) {
    HangUp(shard, id, {.status = cm::reject_reason::kByProgram});
    RaiseCmEvent(shard, id, {cm::Event::kDisconnected});
  }
  if (id.stage == Stage::kClosed && id.hears_events && !std::exchange(id.disconnected_itself, true))
    SetCmTimer(shard, id, shard.now + kTimewait);
}

CmId* FindIntroducer(const Container& container, const Gid& peer, VirtualQpn peer_qpn) {
  const auto [first, last] = container.introducers.equal_range({peer, peer_qpn});
  return first == last ? nullptr : std::prev(last)->second;
}

void OnMessage(ShardState& shard, NodeId from, const cm::Message& message) {
  CmId* const* found = Find(shard.cm.calls, {message.call, message.to_caller, from == kOutside});
  if (found == nullptr) {
    if (message.kind != Kind::kEnd) AnswerForNoCall(shard, from, message);
    return;
  }
  CmId& id = **found;
  if (from != id.node &&
      shard.host.Locate(id.context->container->tenant->id, id.view.peer_gid) != from)
    return;
  id.node = from;
  shard.cm.unanswered.erase(&id);
  const Stage stage = id.stage;
  const bool calling = stage == Stage::kCalling;
  const bool came_early = MayHaveComeEarly(shard, id, message);
  if (message.kind == Kind::kEnd && !came_early) {
    // What a datagram lookup has learnt lasts as long as its ID.
    if (id.IsDatagram() && stage == Stage::kConnected) return;
    Close(shard, id);
    ReportEnd(shard, id, stage, message);
  } else if (message.kind == Kind::kRequest) {
    if (!message.to_caller) TellStage(shard, id);
  } else if (message.kind == Kind::kPending && (calling || stage == Stage::kAccepted)) {
    WaitFor(shard, id, kWaitForProgram);
  } else if (came_early || (message.kind == Kind::kBusy && calling)) {
    id.retry_delay =
        std::clamp((shard.now - id.waiting_since) / 2, kLeastRetryDelay, kMostRetryDelay);
    SetCmTimer(shard, id, shard.now + id.retry_delay);
  } else if (message.kind == Kind::kAccept && calling) {
    OnAccepted(shard, id, message);
  } else if (message.kind == Kind::kReady && stage == Stage::kAccepted) {
    id.stage = Stage::kConnected;
    SetCmTimer(shard, id, kNever);
    RaiseCmEvent(shard, id, {cm::Event::kEstablished});
  }
  if (message.wants_answer && message.kind != Kind::kRequest && id.InCall()) TellStage(shard, id);
}

void ResumeCall(ShardState& shard, CmId& id) {
  shard.cm.calls[id.CallKey()] = &id;
  if (id.peer_qpn)
    id.context->container->introducers.emplace(std::pair(id.view.peer_gid, *id.peer_qpn), &id);
  if (id.IsDatagram() && id.stage == Stage::kConnected) return;
  shard.cm.unanswered[&id] = shard.now + kWaitForRouter;
  shard.cm.next_asking = shard.now;
}

void SuspendCall(ShardState& shard, CmId& id) { Close(shard, id); }

void AskPeersOfMovedCalls(ShardState& shard) {
  std::erase_if(shard.cm.unanswered, [&](const auto& entry) { return entry.second < shard.now; });
  for (const auto& [id, until] : shard.cm.unanswered) {
    FollowPeer(shard, *id);
    TellStage(shard, *id, /*wants_answer=*/true);
  }
  shard.cm.next_asking = shard.cm.unanswered.empty() ? kNever : shard.now + kAskingInterval;
}

void OnCmContactChanged(ShardState& shard, NodeId node, bool reachable) {
  for (const auto& [key, call] : shard.cm.calls) {
    CmId& id = *call;
    if (id.node != node) continue;
    if (id.stage == Stage::kCalling || id.stage == Stage::kAccepted)
      WaitFor(shard, id, reachable ? kWaitForProgram : kWaitForRouter);
    if (reachable) TellStage(shard, id);
  }
}

void RunCmTimers(ShardState& shard) {
  while (!shard.cm.timers.empty()) {
    const auto [at, context, handle] = *shard.cm.timers.begin();
    if (at > shard.now) return;
    CmId& id = shard.contexts.at(context).cm_ids.at(handle);
    shard.worked = true;
    SetCmTimer(shard, id, kNever);
    OnTimer(shard, id);
  }
}

}  // namespace freeflow
