#include "core/cm_commands.h"

#include <algorithm>

#include "core/cm_calls.h"
#include "core/cm_events.h"
#include "core/cm_ids.h"
#include "core/cm_ports.h"
#include "core/cm_resolution.h"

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
  return std::nullopt;
}

Verdict Apply(ShardState& shard, CmId& id, const abi::CmDestroy& /*request*/) {
  DestroyCmId(shard, id);
  return std::nullopt;
}

Verdict Apply(ShardState& /*shard*/, CmId& id, const abi::CmSetOption& request) {
  const bool on = request.on != 0;
  if (request.option == abi::CmSetOption::Option::kReuseAddress) {
    if (id.stage != Stage::kIdle && (!on || id.stage == Stage::kListening)) return kWrongStage;
    id.reuses_address = on;
  } else {
    if (id.stage > Stage::kBound) return kWrongStage;
    id.one_family = on;
  }
  return std::nullopt;
}

Verdict Apply(ShardState& shard, CmId& id, const abi::CmBind& request) {
  return id.stage == Stage::kIdle ? BindPort(shard, id, request.source) : kWrongStage;
}

Verdict Apply(ShardState& shard, CmId& id, const abi::CmResolveAddress& request) {
  if (id.stage > Stage::kBound) return kWrongStage;
  if (id.unread.size() >= kMaxUnreadEvents) return kUnreadEvents;
  const Gid& source = (id.stage == Stage::kIdle ? request.source : id.view.source).address;
  if (source.IsIpv4() != request.destination.address.IsIpv4())
    return Refusal{EINVAL, "one address is IPv4 and the other IPv6; use one family"};
  if (id.stage == Stage::kIdle) {
    if (Verdict refusal = BindPort(shard, id, request.source)) return refusal;
  }
  StartResolving(shard, id, request.destination,
                 std::chrono::milliseconds(std::min(request.timeout_ms, kMaxResolveMilliseconds)));
  return std::nullopt;
}

Verdict Apply(ShardState& shard, CmId& id, const abi::CmResolveRoute& /*request*/) {
  if (id.stage != Stage::kResolved) return kWrongStage;
  id.stage = Stage::kRouted;
  id.view.has_route = true;
  RaiseCmEvent(shard, id, {cm::Event::kRouteResolved});
  return std::nullopt;
}

Verdict Apply(ShardState& shard, CmId& id, const abi::CmListen& request) {
  if (id.stage == Stage::kIdle) {
    if (Verdict refusal = BindPort(shard, id, {Gid::FromIpv4(0)})) return refusal;
  }
  if (id.stage != Stage::kBound) return kWrongStage;
  if (Verdict refusal = CheckAloneOnPort(shard, id)) return refusal;
  id.stage = Stage::kListening;
  id.backlog = request.backlog == 0 ? kMaxBacklog : std::min(request.backlog, kMaxBacklog);
  Container& container = *id.context->container;
  if (ReviewPublishedPorts(shard, container, id.view.source.port)) {
    ++container.usage.cm_listeners;
    return std::nullopt;
  }
  id.stage = Stage::kBound;
  ReviewPublishedPorts(shard, container);
  return Refusal{EADDRINUSE,
                 "the host cannot listen on the port that the policy publishes this one as; "
                 "change its `host_port`"};
}

Verdict Apply(ShardState& shard, CmId& id, const abi::CmConnect& request) {
  if (id.stage != Stage::kRouted) return kWrongStage;
  if (Verdict refusal = SetOffer(id.offer, request.offer,
                                 id.IsDatagram() ? cm::kDatagramRequestBytes : cm::kRequestBytes))
    return refusal;
  Call(shard, id);
  return std::nullopt;
}

Verdict Apply(ShardState& shard, CmId& id, const abi::CmAccept& request) {
  if (id.stage != Stage::kCalled) return kWrongStage;
  if (Verdict refusal = SetOffer(id.offer, request.offer,
                                 id.IsDatagram() ? cm::kDatagramAnswerBytes : cm::kAcceptBytes))
    return refusal;
  Accept(shard, id);
  return std::nullopt;
}

Verdict Apply(ShardState& shard, CmId& id, const abi::CmEstablish& /*request*/) {
  if (id.stage != Stage::kAnswered) return kWrongStage;
  Establish(shard, id);
  return std::nullopt;
}

Verdict Apply(ShardState& shard, CmId& id, const abi::CmReject& request) {
  if (id.stage < Stage::kCalled || id.stage > Stage::kAnswered) return kWrongStage;
  cm::Message end{.status = request.reason == 0 ? cm::reject_reason::kByProgram : request.reason};
  if (end.status != cm::reject_reason::kByProgram && end.status != cm::reject_reason::kVendorOption)
    return Refusal{EINVAL, "a program cannot give that reason; use rdma_reject()"};
  if (Verdict refusal = SetOffer(end.offer, request.offer,
                                 id.IsDatagram() ? cm::kDatagramAnswerBytes : cm::kRejectBytes))
    return refusal;
  HangUp(shard, id, end);
  return std::nullopt;
}

Verdict Apply(ShardState& shard, CmId& id, const abi::CmDisconnect& /*request*/) {
  if (id.stage < Stage::kCalling) return kWrongStage;
  if (!id.IsDatagram()) Disconnect(shard, id);
  return std::nullopt;
}

Verdict Apply(ShardState& shard, CmId& id, const abi::CmJoin& request) {
  if (!id.view.on_device || (id.stage != Stage::kBound && id.stage != Stage::kResolved))
    return kWrongStage;
  if (!id.IsDatagram() || !request.group.IsMulticast() || request.membership == 0)
    return Refusal{EINVAL, "only an ID for datagrams can join, and only a multicast address"};
  if (id.unread.size() >= kMaxUnreadEvents) return kUnreadEvents;
  RaiseCmEvent(shard, id,
               {.kind = cm::Event::kMulticastJoin,
                .membership = request.membership,
                .group = request.group});
  return std::nullopt;
}

Verdict Apply(ShardState& /*shard*/, CmId& id, const abi::CmLeave& request) {
  for (size_t i = id.unread.size(); i-- > 0;) {
    const abi::CmEvent& event = id.unread[i]->event;
    if (event.kind == cm::Event::kMulticastJoin && event.membership == request.membership)
      TakeCmEvent(id, i);
  }
  return std::nullopt;
}

Verdict Apply(ShardState& shard, CmId& id, const abi::CmMigrate& request) {
  Channel* channel = FindChannel(*id.context, request.channel);
  if (channel == nullptr) return kNoSuchObject;
  MoveToChannel(shard, id, *channel);
  return std::nullopt;
}

template <typename Request>
abi::Reply Answer(ShardState& shard, Context& context, const Request& request) {
  CmId* id = Find(context.cm_ids, request.id);
  // A program knows a callee only from its event.
  if (id == nullptr || id->listener != nullptr) return kNoSuchObject.ToReply();
  const Channel& channel = *id->channel;
  const bool had_events = !channel.cm_events.empty();
  if (const Verdict refusal = Apply(shard, *id, request)) return refusal->ToReply();
  abi::Reply reply{.cm = {.id = request.id}};
  if constexpr (!std::is_same_v<Request, abi::CmDestroy>) reply.cm.view = id->view;
  if (had_events && channel.cm_events.empty()) reply.cm.drained = channel.handle;
  return reply;
}

abi::Reply Answer(ShardState& shard, Context& context, const abi::CmCreate& request) {
  using enum cm::PortSpace;
  Channel* channel = FindChannel(context, request.channel);
  if (channel == nullptr) return kNoSuchObject.ToReply();
  const cm::PortSpace space = request.space;
  const QpType type = cm::TypeIn(space, request.type);
  if ((space != kIb && space != kTcp && space != kUdp && space != kIpoib) || OpcodesOf(type) == 0)
    return Refusal{EINVAL, "no such port space or QP type; use RDMA_PS_TCP or _UDP"}.ToReply();
  const CmId* id = CreateCmId(shard, context, *channel, space, type);
  if (id == nullptr)
    return Refusal{ENOMEM, "the container has too many RDMA-CM IDs; destroy some"}.ToReply();
  return {.cm = {.id = id->handle}};
}

abi::Reply Answer(ShardState& /*shard*/, Context& context, const abi::CmTakeEvent& request) {
  const Channel* channel = FindChannel(context, request.channel);
  if (channel == nullptr) return kNoSuchObject.ToReply();
  if (channel->cm_events.empty()) return Refusal{EAGAIN, "no event is waiting"}.ToReply();
  CmId& id = *channel->cm_events.front().id;
  if (id.listener != nullptr) std::exchange(id.listener, nullptr)->unannounced.erase(id.handle);
  abi::Reply reply{.cm = {.id = id.handle, .view = id.view, .event = TakeCmEvent(id)}};
  if (channel->cm_events.empty()) reply.cm.drained = channel->handle;
  return reply;
}

}  // namespace

Verdict Run(const Command& command, const abi::CmRequest& request) {
  command.shard.deferred.emplace_back([command, request] {
    command.reply(std::visit(
        [&](const auto& body) { return Answer(command.shard, command.context, body); }, request));
  });
  return std::nullopt;
}

}  // namespace freeflow
