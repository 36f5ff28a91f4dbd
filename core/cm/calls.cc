#include "core/cm/calls.h"

#include <algorithm>
#include <cerrno>
#include <optional>
#include <utility>

#include "core/cm/ids.h"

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

void NotePeer(CmId& id, const cm::Message& message) {
  id.peer_qpn = VirtualQpn{message.offer.qpn};
  if (id.node == kOutside) id.admission.outside = message.outside;
  id.context->container->introducers.emplace(std::pair(id.view.peer_gid, *id.peer_qpn), &id);
}

}  // namespace

CmCalls::CmCalls(Runtime& runtime, Registry& registry, Firewall& firewall, CmEvents& cm_events,
                 CmPorts& ports, ConnectionControl& control)
    : runtime_(runtime),
      registry_(registry),
      firewall_(firewall),
      cm_events_(cm_events),
      ports_(ports),
      control_(control) {}

void CmCalls::Send(NodeId to, const cm::Message& message) {
  if (to != kOutside) return runtime_.Send(to, message);
  if (nic::Nic* gateway = runtime_.FindGateway()) gateway->TellOutside(message);
}

void CmCalls::Tell(const CmId& id, cm::Message message) {
  message.call = id.call;
  message.to_caller = !id.admission.started_here;
  if (id.node != kOutside && message.kind != Kind::kRequest) {
    message.tenant = id.context->container->tenant->id;
    message.to.address = id.view.peer_gid;
    message.from.address = id.view.own_gid;
  }
  Send(id.node, message);
}

void CmCalls::Answer(NodeId to, const cm::Message& question, cm::Message answer) {
  answer.call = question.call;
  answer.to_caller = !question.to_caller;
  if (to != kOutside) {
    answer.tenant = question.tenant;
    answer.from.address = question.to.address;
    answer.to.address = question.from.address;
  }
  Send(to, answer);
}

// The message that goes with the ID's stage.
void CmCalls::TellStage(const CmId& id, bool wants_answer) {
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
  Tell(id, message);
}

void CmCalls::FollowPeer(CmId& id) {
  if (id.node == kOutside) return;
  id.node =
      runtime_.host().Locate(id.context->container->tenant->id, id.view.peer_gid).value_or(id.node);
}

void CmCalls::WaitFor(CmId& id, Duration timeout) {
  id.retry_delay = {};
  SetCmTimer(id, std::min(runtime_.now() + timeout, id.waiting_since + kWaitForProgram));
}

void CmCalls::Enter(CmId& id, NodeId node, uint64_t call) {
  id.node = node;
  id.call = call;
  calls_[id.CallKey()] = &id;
}

void CmCalls::Close(CmId& id) {
  Container& container = *id.context->container;
  id.stage = Stage::kClosed;
  SetCmTimer(id, kNever);
  calls_.erase(id.CallKey());
  unanswered_.erase(&id);
  if (id.peer_qpn) {
    const auto [first, last] = container.introducers.equal_range({id.view.peer_gid, *id.peer_qpn});
    container.introducers.erase(
        std::find_if(first, last, [&](const auto& entry) { return entry.second == &id; }));
  }
  // The host outside may give its QP's number to another tenant's connection next.
  QueuePair* qp = id.outside_user
                      ? registry_.FindQp(container.tenant->id,
                                         {container.addresses.Primary(), *id.outside_user})
                      : nullptr;
  if (qp != nullptr && qp->link.IsOutside()) control_.FailQp(*qp, std::nullopt);
}

void CmCalls::RememberEnd(const CmId& id, const cm::Message& end) {
  if (id.node == kOutside ||
      !ended_.try_emplace(id.CallKey(), id.stage == Stage::kConnected, end).second)
    return;
  ended_order_.push_back(id.CallKey());
  if (ended_order_.size() <= kEndedCallsKept) return;
  ended_.erase(ended_order_.front());
  ended_order_.pop_front();
}

void CmCalls::ReportEnd(CmId& id, CmId::Stage was, const cm::Message& end) {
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
  if (id.hears_events) cm_events_.RaiseCmEvent(id, event);
}

// Why the ID may not call its destination, if it may not.
cm::Cause CmCalls::CheckCall(const CmId& id, bool outside) const {
  const Container& container = *id.context->container;
  const abi::CmView& view = id.view;
  if (!outside) {
    return firewall_.Admits(container, view.own_gid, view.peer_gid, id.admission, id.protocol())
               ? cm::Cause::kNone
               : cm::Cause::kRules;
  }
  if (id.space != cm::PortSpace::kTcp ||
      !container.grant.outside.AllowsCall(view.peer_gid, id.admission.port))
    return cm::Cause::kNotOutbound;
  if (runtime_.FindGateway() == nullptr) return cm::Cause::kNoRealNic;
  return container.virtual_regions == 0 ? cm::Cause::kNone : cm::Cause::kVirtualKeys;
}

// A host outside must be given the number of the physical QP, which must be the container's own,
// and on the gateway's rail.
bool CmCalls::RevealQp(CmId& id) {
  const Container& container = *id.context->container;
  const QueuePair* qp =
      registry_.FindQp(container.tenant->id, {id.view.own_gid, VirtualQpn{id.offer.qpn}});
  if (qp == nullptr || qp->context->container != &container || qp->creation.type != QpType::kRc ||
      qp->context->rail->id != RailId{} || id.outside_user.value_or(qp->qpn) != qp->qpn) {
    return false;
  }
  id.outside_user = qp->qpn;
  id.offer.qpn = Raw(qp->link.qpn);
  return true;
}

// Puts a request for a published port in the terms of the container behind it. Null if none is.
Container* CmCalls::Redirect(cm::Message& request) {
  Container* container = ports_.FindPublisher(request.to.port);
  if (container == nullptr) return nullptr;
  const auto& published = container->grant.outside.published;
  request.tenant = container->tenant->id;
  request.to = {
      CmPorts::OwnAddressLike(*container, request.from.address),
      std::ranges::find(published, request.to.port, &OutsideAccess::Published::host_port)->port};
  return container;
}

void CmCalls::NotifyListener(CmId& listener, CmId& callee, const cm::Message& request) {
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
  cm_events_.RaiseCmEvent(
      callee,
      {.kind = cm::Event::kConnectRequest, .listener = listener.handle, .offer = request.offer});
  TellStage(callee);
}

void CmCalls::OnRequest(NodeId from, cm::Message request) {
  const auto answer = [&](const cm::Message& message) { Answer(from, request, message); };
  const bool outside = from == kOutside;
  const uint16_t host_port = request.to.port;
  const Container* published = outside ? Redirect(request) : nullptr;
  // A node speaks only for its own addresses. The directory may be about to say that this is one.
  if (!outside && runtime_.host().Locate(request.tenant, request.from.address) != from)
    return answer({.kind = Kind::kBusy});
  CmId* listener =
      outside && published == nullptr ? nullptr : ports_.FindListener(request, published);
  if (listener == nullptr &&
      registry_.IsAbsent(request.tenant,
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
              : !firewall_.Admits(container, own, request.from.address, admission,
                                  listener->protocol())) {
    ++container.traffic.denials;
    return answer(Denial(cm::Cause::kRules));
  }
  if (listener->unannounced.size() >= listener->backlog ||
      (!outside && firewall_.MustWait(container, own, request.from.address)))
    return answer({.kind = Kind::kBusy});
  CmId* callee = CreateCmId(runtime_.limits(), *listener->context, *listener->channel,
                            request.space, request.type);
  if (callee == nullptr)
    return answer({.kind = Kind::kEnd, .status = cm::reject_reason::kNoResources});
  callee->admission = admission;
  Enter(*callee, from, request.call);
  NotifyListener(*listener, *callee, request);
}

void CmCalls::AnswerForNoCall(NodeId from, const cm::Message& question) {
  const EndedCall* ended = Find(ended_, {question.call, question.to_caller, from == kOutside});
  if (ended != nullptr) {
    if (ended->was_established && question.kind == Kind::kAccept)
      Answer(from, question, {.kind = Kind::kReady});
    Answer(from, question, ended->end);
  } else if (question.kind == Kind::kRequest && !question.to_caller) {
    OnRequest(from, question);
  } else if (!registry_.IsAbsent(question.tenant, question.to.address)) {
    Answer(from, question, {.kind = Kind::kEnd, .status = cm::reject_reason::kTimeout});
  }
}

// Programs such as perftest agree over one connection to make a second, and count on the listener
// being there before the call is. Here a call is fast enough to come first.
bool CmCalls::MayHaveComeEarly(const CmId& id, const cm::Message& end) const {
  const auto& introducers = id.context->container->introducers;
  const auto other = introducers.lower_bound({id.view.peer_gid, {}});
  return end.kind == Kind::kEnd && end.status == cm::reject_reason::kNoListener &&
         id.stage == Stage::kCalling && id.node != kOutside &&
         runtime_.now() < id.waiting_since + kWaitForListener && other != introducers.end() &&
         other->first.first == id.view.peer_gid;
}

void CmCalls::OnAccepted(CmId& id, const cm::Message& message) {
  SetCmTimer(id, kNever);
  NotePeer(id, message);
  id.stage = id.IsDatagram() ? Stage::kConnected : Stage::kAnswered;
  cm_events_.RaiseCmEvent(
      id, {.kind = id.IsDatagram() ? cm::Event::kEstablished : cm::Event::kConnectResponse,
           .offer = message.offer});
}

void CmCalls::OnTimer(CmId& id) {
  if (id.stage == Stage::kClosed) {
    cm_events_.RaiseCmEvent(id, {cm::Event::kTimewaitExit});
  } else if (id.retry_delay != Duration{} && runtime_.now() < id.waiting_since + kWaitForProgram) {
    FollowPeer(id);
    TellStage(id);
    WaitFor(id, kWaitForRouter);
  } else {
    HangUp(id, {.status = cm::reject_reason::kTimeout});
    ReportEnd(id, Stage::kCalling, {.status = -ETIMEDOUT});
  }
}

void CmCalls::Call(CmId& id) {
  Container& container = *id.context->container;
  const std::optional<NodeId> node = runtime_.host().Locate(container.tenant->id, id.view.peer_gid);
  id.admission = {id.view.destination.port, /*started_here=*/true};
  id.stage = Stage::kClosed;
  if (!node && !container.grant.outside.AllowsCall(id.view.peer_gid, std::nullopt)) {
    ReportEnd(id, Stage::kCalling, {.status = -EHOSTUNREACH, .cause = cm::Cause::kUnknownAddress});
  } else if (const cm::Cause cause = CheckCall(id, !node); cause != cm::Cause::kNone) {
    ++container.traffic.denials;
    ReportEnd(id, Stage::kCalling, Denial(cause));
  } else if (!node && !RevealQp(id)) {
    ReportEnd(id, Stage::kCalling, {.status = -EINVAL});
  } else {
    id.stage = Stage::kCalling;
    id.waiting_since = runtime_.now();
    Enter(id, node.value_or(kOutside), runtime_.host().Random());
    WaitFor(id, node ? kWaitForRouter : kWaitForProgram);
    TellStage(id);
  }
}

void CmCalls::Accept(CmId& id) {
  id.hears_events = true;
  if (id.node == kOutside && !RevealQp(id)) {
    BreakOff(id, {.status = cm::reject_reason::kNoResources});
    return;
  }
  id.stage = Stage::kAccepted;
  TellStage(id);
  // A datagram lookup has no third step, and no connection.
  if (id.IsDatagram()) return Close(id);
  id.waiting_since = runtime_.now();
  WaitFor(id, kWaitForProgram);
}

void CmCalls::Establish(CmId& id) {
  id.stage = Stage::kConnected;
  TellStage(id);
}

void CmCalls::HangUp(CmId& id, cm::Message end) {
  end.kind = Kind::kEnd;
  Tell(id, end);
  RememberEnd(id, end);
  Close(id);
}

void CmCalls::BreakOff(CmId& id, const cm::Message& end) {
  const Stage was = id.stage;
  HangUp(id, end);
  ReportEnd(id, was, end);
}

void CmCalls::Disconnect(CmId& id) {
  if (id.stage == Stage::kAccepted || id.stage == Stage::kConnected) {
    HangUp(id, {.status = cm::reject_reason::kByProgram});
    cm_events_.RaiseCmEvent(id, {cm::Event::kDisconnected});
  }
  if (id.stage == Stage::kClosed && id.hears_events && !std::exchange(id.disconnected_itself, true))
    SetCmTimer(id, runtime_.now() + kTimewait);
}

void CmCalls::OnMessage(NodeId from, const cm::Message& message) {
  CmId* const* found = Find(calls_, {message.call, message.to_caller, from == kOutside});
  if (found == nullptr) {
    if (message.kind != Kind::kEnd) AnswerForNoCall(from, message);
    return;
  }
  CmId& id = **found;
  if (from != id.node &&
      runtime_.host().Locate(id.context->container->tenant->id, id.view.peer_gid) != from)
    return;
  id.node = from;
  unanswered_.erase(&id);
  const Stage stage = id.stage;
  const bool calling = stage == Stage::kCalling;
  const bool came_early = MayHaveComeEarly(id, message);
  if (message.kind == Kind::kEnd && !came_early) {
    // What a datagram lookup has learnt lasts as long as its ID.
    if (id.IsDatagram() && stage == Stage::kConnected) return;
    Close(id);
    ReportEnd(id, stage, message);
  } else if (message.kind == Kind::kRequest) {
    if (!message.to_caller) TellStage(id);
  } else if (message.kind == Kind::kPending && (calling || stage == Stage::kAccepted)) {
    WaitFor(id, kWaitForProgram);
  } else if (came_early || (message.kind == Kind::kBusy && calling)) {
    id.retry_delay =
        std::clamp((runtime_.now() - id.waiting_since) / 2, kLeastRetryDelay, kMostRetryDelay);
    SetCmTimer(id, runtime_.now() + id.retry_delay);
  } else if (message.kind == Kind::kAccept && calling) {
    OnAccepted(id, message);
  } else if (message.kind == Kind::kReady && stage == Stage::kAccepted) {
    id.stage = Stage::kConnected;
    SetCmTimer(id, kNever);
    cm_events_.RaiseCmEvent(id, {cm::Event::kEstablished});
  }
  if (message.wants_answer && message.kind != Kind::kRequest && id.InCall()) TellStage(id);
}

void CmCalls::ResumeCall(CmId& id) {
  calls_[id.CallKey()] = &id;
  if (id.peer_qpn)
    id.context->container->introducers.emplace(std::pair(id.view.peer_gid, *id.peer_qpn), &id);
  if (id.IsDatagram() && id.stage == Stage::kConnected) return;
  unanswered_[&id] = runtime_.now() + kWaitForRouter;
  asking_.Set(runtime_.now());
}

void CmCalls::SuspendCall(CmId& id) { Close(id); }

void CmCalls::AskPeersOfMigratedCalls() {
  std::erase_if(unanswered_, [&](const auto& entry) { return entry.second < runtime_.now(); });
  for (const auto& [id, until] : unanswered_) {
    FollowPeer(*id);
    TellStage(*id, /*wants_answer=*/true);
  }
  if (!unanswered_.empty()) asking_.Set(runtime_.now() + kAskingInterval);
}

void CmCalls::OnCmContactChanged(NodeId node, bool reachable) {
  for (const auto& [key, call] : calls_) {
    CmId& id = *call;
    if (id.node != node) continue;
    if (id.stage == Stage::kCalling || id.stage == Stage::kAccepted)
      WaitFor(id, reachable ? kWaitForProgram : kWaitForRouter);
    if (reachable) TellStage(id);
  }
}

void CmCalls::EnforceRules(const Tenant& tenant) {
  for (auto next = calls_.begin(); next != calls_.end();) {
    CmId& id = *(next++)->second;
    const Container& container = *id.context->container;
    // Each datagram is judged as it goes.
    if (container.tenant != &tenant || (id.IsDatagram() && id.stage == CmId::Stage::kConnected))
      continue;
    Admission admission = id.admission;
    if (id.node == kOutside) admission.outside.emplace();  // it may not have answered yet
    const bool allowed =
        firewall_.Admits(container, id.view.own_gid, id.view.peer_gid, admission, id.protocol());
    if (allowed && container.addresses.Has(id.view.own_gid)) continue;
    BreakOff(id, {.status = cm::reject_reason::kByProgram,
                  .cause = allowed ? cm::Cause::kNone : cm::Cause::kRules});
  }
}

}  // namespace freeflow
