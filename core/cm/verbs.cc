#include "core/cm/verbs.h"

#include <algorithm>
#include <cerrno>
#include <utility>
#include <variant>

#include "core/cm/ids.h"

namespace freeflow {
namespace {

using Stage = CmId::Stage;

constexpr uint32_t kMaxBacklog = 1024;
constexpr size_t kMaxUnreadEvents = 64;  // of one ID; only requests can make it that many
constexpr uint32_t kMaxResolveMilliseconds = 600'000;

constexpr Refusal kWrongStage{EINVAL, "the ID is not at that step; see rdma_cm(7) for their order"};
constexpr Refusal kUnreadEvents{ENOMEM, "the ID has too many unread events; read its channel"};

Channel* FindChannel(Context& context, ChannelHandle handle) {
  return handle == abi::kAsyncChannel ? nullptr : Find(context.channels, handle);
}

// Nothing beyond the stated length reaches the peer.
Verdict SetOffer(cm::Offer& to, const cm::Offer& from, uint8_t most_bytes) {
  if (from.data_bytes > most_bytes) {
    return Refusal{EINVAL,
                   "too much private data; a request holds 56 bytes, an acceptance 196 and a "
                   "rejection 148, or 180 and 136 for datagrams"};
  }
  to = from;
  std::fill(to.data.begin() + to.data_bytes, to.data.end(), 0);
  return {};
}

}  // namespace

CmVerbs::CmVerbs(Runtime& runtime, CmEvents& cm_events, CmPorts& ports, CmResolver& resolver,
                 CmCalls& calls)
    : runtime_(runtime), cm_events_(cm_events), ports_(ports), resolver_(resolver), calls_(calls) {}

Verdict CmVerbs::Apply(CmId& id, const abi::CmDestroy& /*request*/) {
  DestroyCmId(id);
  return {};
}

Verdict CmVerbs::Apply(CmId& id, const abi::CmSetOption& request) {
  const bool on = request.on != 0;
  if (request.option == abi::CmSetOption::Option::kReuseAddress) {
    if (id.stage != Stage::kIdle && (!on || id.stage == Stage::kListening)) return kWrongStage;
    id.reuses_address = on;
  } else {
    if (id.stage > Stage::kBound) return kWrongStage;
    id.one_family = on;
  }
  return {};
}

Verdict CmVerbs::Apply(CmId& id, const abi::CmBind& request) {
  return id.stage == Stage::kIdle ? ports_.BindPort(id, request.source) : kWrongStage;
}

Verdict CmVerbs::Apply(CmId& id, const abi::CmResolveAddress& request) {
  if (id.stage > Stage::kBound) return kWrongStage;
  if (id.unread.size() >= kMaxUnreadEvents) return kUnreadEvents;
  const Gid& source = (id.stage == Stage::kIdle ? request.source : id.view.source).address;
  if (source.IsIpv4() != request.destination.address.IsIpv4())
    return Refusal{EINVAL, "one address is IPv4 and the other IPv6; use one family"};
  if (id.stage == Stage::kIdle) {
    RETURN_IF_ERROR(ports_.BindPort(id, request.source));
  }
  resolver_.StartResolving(
      id, request.destination,
      std::chrono::milliseconds(std::min(request.timeout_ms, kMaxResolveMilliseconds)));
  return {};
}

Verdict CmVerbs::Apply(CmId& id, const abi::CmResolveRoute& /*request*/) {
  if (id.stage != Stage::kResolved) return kWrongStage;
  id.stage = Stage::kRouted;
  id.view.has_route = true;
  cm_events_.RaiseCmEvent(id, {cm::Event::kRouteResolved});
  return {};
}

Verdict CmVerbs::Apply(CmId& id, const abi::CmListen& request) {
  if (id.stage == Stage::kIdle) {
    RETURN_IF_ERROR(ports_.BindPort(id, {Gid::FromIpv4(0)}));
  }
  if (id.stage != Stage::kBound) return kWrongStage;
  RETURN_IF_ERROR(ports_.CheckAloneOnPort(id));
  id.stage = Stage::kListening;
  id.backlog = request.backlog == 0 ? kMaxBacklog : std::min(request.backlog, kMaxBacklog);
  Container& container = *id.context->container;
  if (ports_.ReviewPublishedPorts(container, id.view.source.port)) {
    ++container.usage.cm_listeners;
    return {};
  }
  id.stage = Stage::kBound;
  ports_.ReviewPublishedPorts(container);
  return Refusal{EADDRINUSE,
                 "the host cannot listen on the port that the policy publishes this one as; "
                 "change its `host_port`"};
}

Verdict CmVerbs::Apply(CmId& id, const abi::CmConnect& request) {
  if (id.stage != Stage::kRouted) return kWrongStage;
  RETURN_IF_ERROR(SetOffer(id.offer, request.offer,
                           id.IsDatagram() ? cm::kDatagramRequestBytes : cm::kRequestBytes));
  calls_.Call(id);
  return {};
}

Verdict CmVerbs::Apply(CmId& id, const abi::CmAccept& request) {
  if (id.stage != Stage::kCalled) return kWrongStage;
  RETURN_IF_ERROR(SetOffer(id.offer, request.offer,
                           id.IsDatagram() ? cm::kDatagramAnswerBytes : cm::kAcceptBytes));
  calls_.Accept(id);
  return {};
}

Verdict CmVerbs::Apply(CmId& id, const abi::CmEstablish& /*request*/) {
  if (id.stage != Stage::kAnswered) return kWrongStage;
  calls_.Establish(id);
  return {};
}

Verdict CmVerbs::Apply(CmId& id, const abi::CmReject& request) {
  if (id.stage < Stage::kCalled || id.stage > Stage::kAnswered) return kWrongStage;
  cm::Message end{.status = request.reason == 0 ? cm::reject_reason::kByProgram : request.reason};
  if (end.status != cm::reject_reason::kByProgram && end.status != cm::reject_reason::kVendorOption)
    return Refusal{EINVAL, "a program cannot give that reason; use rdma_reject()"};
  RETURN_IF_ERROR(SetOffer(end.offer, request.offer,
                           id.IsDatagram() ? cm::kDatagramAnswerBytes : cm::kRejectBytes));
  calls_.HangUp(id, end);
  return {};
}

Verdict CmVerbs::Apply(CmId& id, const abi::CmDisconnect& /*request*/) {
  if (id.stage < Stage::kCalling) return kWrongStage;
  if (!id.IsDatagram()) calls_.Disconnect(id);
  return {};
}

Verdict CmVerbs::Apply(CmId& id, const abi::CmJoin& request) {
  if (!id.view.on_device || (id.stage != Stage::kBound && id.stage != Stage::kResolved))
    return kWrongStage;
  if (!id.IsDatagram() || !request.group.IsMulticast() || request.membership == 0)
    return Refusal{EINVAL, "only an ID for datagrams can join, and only a multicast address"};
  if (id.unread.size() >= kMaxUnreadEvents) return kUnreadEvents;
  cm_events_.RaiseCmEvent(id, {.kind = cm::Event::kMulticastJoin,
                               .membership = request.membership,
                               .group = request.group});
  return {};
}

Verdict CmVerbs::Apply(CmId& id, const abi::CmLeave& request) {
  for (size_t i = id.unread.size(); i-- > 0;) {
    const abi::CmEvent& event = id.unread[i]->event;
    if (event.kind == cm::Event::kMulticastJoin && event.membership == request.membership)
      CmEvents::TakeCmEvent(id, i);
  }
  return {};
}

Verdict CmVerbs::Apply(CmId& id, const abi::CmMigrate& request) {
  Channel* channel = FindChannel(*id.context, request.channel);
  if (channel == nullptr) return kNoSuchObject;
  cm_events_.MoveToChannel(id, *channel);
  return {};
}

template <typename Request>
abi::Reply CmVerbs::Answer(Context& context, const Request& request) {
  CmId* id = Find(context.cm_ids, request.id);
  // A program knows a callee only from its event.
  if (id == nullptr || id->listener != nullptr) return kNoSuchObject.ToReply();
  const Channel& channel = *id->channel;
  const bool had_events = !channel.cm_events.empty();
  if (const Verdict applied = Apply(*id, request); !applied) return applied.error().ToReply();
  abi::Reply reply{.cm = {.id = request.id}};
  if constexpr (!std::is_same_v<Request, abi::CmDestroy>) reply.cm.view = id->view;
  if (had_events && channel.cm_events.empty()) reply.cm.drained = channel.handle;
  return reply;
}

abi::Reply CmVerbs::Answer(Context& context, const abi::CmCreate& request) {
  using enum cm::PortSpace;
  Channel* channel = FindChannel(context, request.channel);
  if (channel == nullptr) return kNoSuchObject.ToReply();
  if (context.rail->id != context.container->grant.rails.first())
    return Refusal{ENODEV, "RDMA-CM runs on the first device; open it with librdmacm"}.ToReply();
  const cm::PortSpace space = request.space;
  const QpType type = cm::TypeIn(space, request.type);
  if ((space != kIb && space != kTcp && space != kUdp && space != kIpoib) || OpcodesOf(type) == 0)
    return Refusal{EINVAL, "no such port space or QP type; use RDMA_PS_TCP or _UDP"}.ToReply();
  const CmId* id = CreateCmId(runtime_.limits(), context, *channel, space, type);
  if (id == nullptr)
    return Refusal{ENOMEM, "the container has too many RDMA-CM IDs; destroy some"}.ToReply();
  return {.cm = {.id = id->handle}};
}

abi::Reply CmVerbs::Answer(Context& context, const abi::CmTakeEvent& request) {
  const Channel* channel = FindChannel(context, request.channel);
  if (channel == nullptr) return kNoSuchObject.ToReply();
  if (channel->cm_events.empty()) return Refusal{EAGAIN, "no event is waiting"}.ToReply();
  CmId& id = *channel->cm_events.front().id;
  if (id.listener != nullptr) std::exchange(id.listener, nullptr)->unannounced.erase(id.handle);
  abi::Reply reply{.cm = {.id = id.handle, .view = id.view, .event = CmEvents::TakeCmEvent(id)}};
  if (channel->cm_events.empty()) reply.cm.drained = channel->handle;
  return reply;
}

void CmVerbs::DestroyCmId(CmId& id) {
  Context& context = *id.context;
  while (!id.unannounced.empty()) DestroyCmId(context.cm_ids.at(*id.unannounced.begin()));
  if (id.listener != nullptr) id.listener->unannounced.erase(id.handle);
  if (id.InCall()) {
    calls_.HangUp(id,
                  {.status = id.stage == CmId::Stage::kCalling ? cm::reject_reason::kTimeout
                                                               : cm::reject_reason::kByProgram});
  }
  while (!id.unread.empty()) CmEvents::TakeCmEvent(id, id.unread.size() - 1);
  id.stage == CmId::Stage::kResolving ? resolver_.Cancel(id) : calls_.SetCmTimer(id, kNever);
  ports_.ReleasePort(id);
  if (id.stage == CmId::Stage::kListening) {
    --context.container->usage.cm_listeners;
    ports_.ReviewPublishedPorts(*context.container);
  }
  EraseCmId(id);
}

abi::Reply CmVerbs::Run(Context& context, const abi::CmRequest& request) {
  return std::visit([&](const auto& body) { return Answer(context, body); }, request);
}

}  // namespace freeflow
