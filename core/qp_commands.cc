// Queue pairs.
#include <algorithm>

#include "core/commands.h"
#include "core/completion_path.h"
#include "core/connection_guard.h"
#include "core/doorbells.h"
#include "core/events.h"
#include "core/link.h"
#include "core/pause.h"
#include "core/presence.h"
#include "core/qp_state.h"
#include "core/receive_path.h"
#include "core/send_path.h"

namespace freeflow {
namespace {

// A quarter of the numbers, so that a free one is soon found.
constexpr size_t kMaxQpsPerShard = size_t{1} << 22;

// Random, so that a peer of a destroyed QP is unlikely to find another under its number.
VirtualQpn NewQpn(ShardState& shard) {
  constexpr uint32_t kFirst = 0x100;    // the lowest are the management QPs'
  constexpr uint32_t kLast = 0xfffffe;  // the next means multicast
  for (;;) {
    const VirtualQpn qpn{kFirst +
                         static_cast<uint32_t>(shard.host.Random() % (kLast - kFirst + 1))};
    if (!shard.qps.contains(qpn)) return qpn;
  }
}

FlowId NewFlow(ShardState& shard, QueuePair& qp) {
  if (shard.free_flows.empty()) {
    shard.free_flows.push_back(FlowId{static_cast<uint32_t>(shard.flows.size())});
    shard.flows.push_back(nullptr);
  }
  const FlowId flow = shard.free_flows.back();
  shard.free_flows.pop_back();
  shard.flows[Raw(flow)] = &qp;
  shard.policy.AddFlow(flow, qp.context->container->id);
  return flow;
}

Verdict CheckCreation(const Command& command, const abi::CreateQp& request) {
  const Context& context = command.context;
  const abi::Limits& limits = command.shard.limits;
  const std::optional<VirtualQpn> inherited = command.inheritance.qpn;
  if (!context.pds.contains(request.pd) || !context.cqs.contains(request.send_cq) ||
      !context.cqs.contains(request.receive_cq) ||
      (request.srq != abi::kNoSrq && !context.srqs.contains(request.srq))) {
    return kNoSuchObject;
  }
  if (Raw(request.qp) >= abi::kMaxQpHandles || context.qps.contains(request.qp) ||
      (inherited &&
       command.shard.FindQp(context.container->tenant->id,
                            {context.container->addresses.Primary(), *inherited}) != nullptr)) {
    return kHandleTaken;
  }
  if (OpcodesOf(request.type) == 0) {
    return Refusal{EOPNOTSUPP, "the device has RC, UC and UD QPs; use one of those"};
  }
  if (request.srq != abi::kNoSrq &&
      !CanServe(command.shard, context.srqs.at(request.srq), request.type)) {
    return Refusal{EOPNOTSUPP, "this NIC cannot share an SRQ between UD and other QPs; use two"};
  }
  if (!request.capacity.Within(limits)) {
    return Refusal{EINVAL, "the QP is larger than the device allows; see ibv_query_device(3)"};
  }
  if (!HoldsRing(command.memory, abi::QpLayout(request.type, request.capacity).size_bytes())) {
    return kBadRingMemory;
  }
  if (context.container->usage.qps >= limits.qps) {
    return Refusal{ENOMEM, "the container has as many QPs as max_qp allows; destroy some"};
  }
  if (command.shard.qps.size() >= kMaxQpsPerShard)
    return Refusal{ENOMEM, "the host has as many QPs as it may; destroy some"};
  return std::nullopt;
}

QueuePair& InsertQp(const Command& command, const abi::CreateQp& request) {
  Context& context = command.context;
  const Inheritance& inheritance = command.inheritance;
  const abi::QpLayout layout(request.type, request.capacity);
  QueuePair& qp = context.qps[request.qp];
  qp.creation = request;
  qp.capacity = layout.granted();
  qp.forced_send_flags = request.signal_all ? send_flag::kSignalled : 0;
  qp.context = &context;
  qp.pd = &context.pds.at(request.pd);
  qp.send_cq = &context.cqs.at(request.send_cq);
  qp.receive_cq = &context.cqs.at(request.receive_cq);
  qp.memory = command.memory;
  qp.lease = command.lease;
  qp.send.depth = SendDepth(command.shard, qp.capacity);
  qp.send.opcodes = OpcodesOf(request.type);
  qp.send.keys = {&context, qp.pd};
  qp.receive = {.keys = {&context, qp.pd}, .segments = qp.capacity.receive_segments};
  if (request.srq != abi::kNoSrq) {
    qp.srq = &context.srqs.at(request.srq);
    ++qp.srq->users;
    Serve(command.shard, *qp.srq, request.type);
  }
  qp.qpn = inheritance.qpn ? *inheritance.qpn : NewQpn(command.shard);
  qp.flow = NewFlow(command.shard, qp);
  qp.send.phase = SendPhase::kBlocked;
  context.IsAway() ? PullOut(command.shard, qp) : MapRings(qp, 0, 0);
  command.shard.qps.emplace(qp.qpn, &qp);
  context.qp_by_handle.resize(std::max<size_t>(context.qp_by_handle.size(), Raw(request.qp) + 1));
  context.qp_by_handle[Raw(request.qp)] = &qp;
  ++qp.pd->users;
  ++qp.send_cq->users;
  ++qp.receive_cq->users;
  ++context.container->usage.qps;
  return qp;
}

void EraseQp(ShardState& shard, QueuePair& qp) {
  Context& context = *qp.context;
  const QpHandle handle = qp.creation.qp;
  ForgetEvents(context.channels.at(abi::kAsyncChannel), qp.async_events);
  shard.flows[Raw(qp.flow)] = nullptr;
  shard.free_flows.push_back(qp.flow);
  const auto [first, last] = shard.qps.equal_range(qp.qpn);
  shard.qps.erase(
      std::find_if(first, last, [&](const auto& entry) { return entry.second == &qp; }));
  context.qp_by_handle[Raw(handle)] = nullptr;
  if (qp.srq != nullptr) --qp.srq->users;
  --qp.pd->users;
  --qp.send_cq->users;
  --qp.receive_cq->users;
  --context.container->usage.qps;
  context.qps.erase(handle);
}

}  // namespace

Verdict Run(const Command& command, const abi::CreateQp& request) {
  if (Verdict refusal = CheckCreation(command, request)) return refusal;
  QueuePair& qp = InsertQp(command, request);
  const nic::CreateQp physical{
      .pd = qp.pd->physical,
      .tag = nic::QpTag{Raw(qp.flow)},
      .type = request.type,
      .send_depth = qp.send.depth + SendQueue::kMaxBatches,
      .receive_depth = qp.capacity.receives,
      .send_segments = qp.capacity.send_segments,
      .receive_segments = std::max(qp.capacity.receive_segments, 1U),
      .inline_bytes = qp.capacity.inline_bytes,
      .srq = qp.srq == nullptr ? std::nullopt : std::optional(qp.srq->physical)};
  qp.link.busy = true;
  AskNicAbout(command.shard, qp, physical, [command, &qp](const nic::ControlResult& result) {
    qp.link.busy = false;
    if (result.error != 0) {
      StopSends(command.shard, qp);
      EraseQp(command.shard, qp);
      command.reply(NicRefusal(result.error));
      return;
    }
    qp.link.qpn = result.qpn;
    qp.attributes = command.inheritance.attributes;
    qp.link.on_settled = [reply = command.reply, qpn = qp.qpn](int error) {
      reply(error == 0 ? abi::Reply{.qpn = qpn} : NicRefusal(error));
    };
    Reconcile(command.shard, qp);
  });
  return std::nullopt;
}

Verdict Run(const Command& command, const abi::ModifyQp& request) {
  ShardState& shard = command.shard;
  QueuePair* qp = Find(command.context.qps, request.qp);
  if (qp == nullptr) return kNoSuchObject;
  abi::QpAttributes wanted = qp->attributes;
  abi::QpAttributes change = request.attributes;
  change.path.Complete(command.context.container->addresses.Primary());
  if (Verdict refusal =
          ModifyAttributes(qp->creation.type, wanted, request.mask, change, shard.limits)) {
    return refusal;
  }
  const peer::Connection before = ConnectionOf(*qp);
  const bool new_peer =
      NamesPeer(*qp, wanted) &&
      (!NamesPeer(*qp, qp->attributes) ||
       before.to != peer::QpName{wanted.path.destination.Address(), wanted.peer_qpn} ||
       wanted.path.source_index != qp->attributes.path.source_index);
  if (Verdict refusal = new_peer ? AdmitConnection(shard, *qp, wanted) : std::nullopt)
    return refusal;

  qp->attributes = wanted;
  if (wanted.state == QpState::kReset || new_peer) DropLink(shard, *qp, before);
  if (new_peer) StartLink(shard, *qp);
  qp->link.on_settled = [&shard, qp, reply = command.reply](int error) {
    if (qp->attributes.state == QpState::kReset) {
      AbandonSends(shard, *qp);
      qp->send.ring.Discard();
      qp->receive.ring.Discard();
    } else if (IsFlushing(*qp)) {
      // It may have failed earlier, and have requests whose doorbell is still on its way.
      FlushSends(shard, *qp);
      FlushReceives(shard, *qp);
    }
    reply(error == 0 ? abi::Reply{} : NicRefusal(error));
  };
  Reconcile(shard, *qp);
  return std::nullopt;
}

Verdict Run(const Command& command, const abi::QueryQp& request) {
  const QueuePair* qp = Find(command.context.qps, request.qp);
  if (qp == nullptr) return kNoSuchObject;
  command.reply({.attributes = qp->attributes});
  return std::nullopt;
}

Verdict Run(const Command& command, const abi::DestroyQp& request) {
  QueuePair* qp = Find(command.context.qps, request.qp);
  if (qp == nullptr) return kNoSuchObject;
  if (!qp->groups.empty() && !command.context.closing) {
    return Refusal{EBUSY, "the QP is attached to multicast groups; detach it first"};
  }
  LeaveAllGroups(command.shard, *qp);
  StopSends(command.shard, *qp);
  AbandonSends(command.shard, *qp);
  DropLink(command.shard, *qp, ConnectionOf(*qp));
  qp->link.on_destroyed = [command, qp] {
    const abi::Reply reply{.async_events = qp->async_events};
    Thaw(command.shard, *qp);
    EraseQp(command.shard, *qp);
    command.reply(reply);
  };
  Reconcile(command.shard, *qp);
  return std::nullopt;
}

}  // namespace freeflow
