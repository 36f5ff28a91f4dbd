#include "core/verbs/qp_verbs.h"

#include <algorithm>
#include <cerrno>
#include <optional>

#include "core/device/qp_state.h"

namespace freeflow {
namespace {

// A quarter of the numbers, so that a free one is soon found.
constexpr size_t kMaxQpsPerShard = size_t{1} << 22;

bool IsMember(const QueuePair& qp, const Gid& group) {
  return std::ranges::find(qp.groups, group) != qp.groups.end();
}

}  // namespace

QpVerbs::QpVerbs(Runtime& runtime, Registry& registry, MulticastGroups& groups, Firewall& firewall,
                 SendPoller& poller, ReceivePath& receives, CompletionWriter& completions,
                 SendPath& sends, RingAttachments& rings, Quiescer& quiescer,
                 Connections& connections, LentLinks& lent)
    : runtime_(runtime),
      registry_(registry),
      groups_(groups),
      firewall_(firewall),
      poller_(poller),
      receives_(receives),
      completions_(completions),
      sends_(sends),
      rings_(rings),
      quiescer_(quiescer),
      connections_(connections),
      lent_(lent) {}

Verdict QpVerbs::CheckCreation(const Command& command, const abi::CreateQp& request) {
  const Context& context = command.context;
  const abi::Limits& limits = runtime_.limits();
  const std::optional<VirtualQpn> inherited = command.inheritance.qpn;
  if (!context.pds.contains(request.pd) || !context.cqs.contains(request.send_cq) ||
      !context.cqs.contains(request.receive_cq) ||
      (request.srq != abi::kNoSrq && !context.srqs.contains(request.srq))) {
    return kNoSuchObject;
  }
  if (Raw(request.qp) >= abi::kMaxQpHandles || context.qps.contains(request.qp) ||
      (inherited &&
       registry_.FindQp(context.container->tenant->id,
                        {context.container->addresses.Primary(), *inherited}) != nullptr)) {
    return kHandleTaken;
  }
  if (OpcodesOf(request.type) == 0) {
    return Refusal{EOPNOTSUPP, "the device has RC, UC and UD QPs; use one of those"};
  }
  if (request.srq != abi::kNoSrq &&
      !receives_.CanServe(context.srqs.at(request.srq), request.type)) {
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
  if (registry_.CountQps() >= kMaxQpsPerShard)
    return Refusal{ENOMEM, "the host has as many QPs as it may; destroy some"};
  return {};
}

QueuePair& QpVerbs::InsertQp(const Command& command, const abi::CreateQp& request) {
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
  qp.send.depth = SendDepth(runtime_.capabilities(), qp.capacity);
  qp.send.opcodes = OpcodesOf(request.type);
  qp.send.keys = {&context, qp.pd};
  qp.receive = {.keys = {&context, qp.pd}, .sges = qp.capacity.receive_sges};
  if (request.srq != abi::kNoSrq) {
    qp.srq = &context.srqs.at(request.srq);
    ++qp.srq->users;
    receives_.Serve(*qp.srq, request.type);
  }
  registry_.AddQp(qp, inheritance.qpn);
  qp.send.phase = SendPhase::kBlocked;
  context.IsAway() ? rings_.Detach(qp) : RingAttachments::MapRings(qp, 0, 0);

  context.qp_by_handle.resize(std::max<size_t>(context.qp_by_handle.size(), Raw(request.qp) + 1));
  context.qp_by_handle[Raw(request.qp)] = &qp;
  ++qp.pd->users;
  ++qp.send_cq->users;
  ++qp.receive_cq->users;
  ++context.container->usage.qps;
  return qp;
}

void QpVerbs::EraseQp(QueuePair& qp) {
  Context& context = *qp.context;
  const QpHandle handle = qp.creation.qp;
  Events::Forget(context.channels.at(abi::kAsyncChannel), qp.async_events);
  lent_.End(qp);
  registry_.RemoveQp(qp);
  context.qp_by_handle[Raw(handle)] = nullptr;
  if (qp.srq != nullptr) --qp.srq->users;
  --qp.pd->users;
  --qp.send_cq->users;
  --qp.receive_cq->users;
  --context.container->usage.qps;
  context.qps.erase(handle);
}

Verdict QpVerbs::Run(const Command& command, const abi::CreateQp& request) {
  RETURN_IF_ERROR(CheckCreation(command, request));
  QueuePair& qp = InsertQp(command, request);
  nic::CreateQp physical{.pd = qp.pd->physical,
                         .tag = nic::QpTag{Raw(qp.flow)},
                         .type = request.type,
                         .send_depth = qp.send.depth + SendQueue::kMaxBatches,
                         .receive_depth = qp.capacity.receives,
                         .send_sges = qp.capacity.send_sges,
                         .receive_sges = std::max(qp.capacity.receive_sges, 1U),
                         .inline_bytes = qp.capacity.inline_bytes,
                         .srq = qp.srq == nullptr ? std::nullopt : std::optional(qp.srq->physical)};
  if (request.type == QpType::kRc && MayBorrow(command.context))
    physical.lending = {request.send_cq, request.receive_cq, qp.capacity.sends};
  qp.link.busy = true;
  connections_.AskNicAbout(qp, physical, [this, command, &qp](const nic::ControlResult& result) {
    qp.link.busy = false;
    if (result.error != 0) {
      poller_.StopSends(qp);
      EraseQp(qp);
      command.reply(NicRefusal(result.error));
      return;
    }
    qp.link.qpn = result.qpn;
    LentLinks::Begin(qp, result.link);
    qp.attributes = command.inheritance.attributes;
    qp.link.on_settled = [reply = command.reply, qpn = qp.qpn](int error) {
      reply(error == 0 ? abi::Reply{.qpn = qpn} : NicRefusal(error));
    };
    connections_.Reconcile(qp);
  });
  return {};
}

Verdict QpVerbs::Run(const Command& command, const abi::ModifyQp& request) {
  QueuePair* qp = Find(command.context.qps, request.qp);
  if (qp == nullptr) return kNoSuchObject;
  abi::QpAttributes wanted = qp->attributes;
  abi::QpAttributes change = request.attributes;
  change.path.Complete(command.context.container->addresses.Primary());
  RETURN_IF_ERROR(
      ModifyAttributes(qp->creation.type, wanted, request.mask, change, runtime_.limits()));
  const peer::Connection before = ConnectionOf(*qp);
  const bool new_peer =
      NamesPeer(*qp, wanted) &&
      (!NamesPeer(*qp, qp->attributes) ||
       before.to != peer::QpName{wanted.path.destination.Address(), wanted.peer_qpn} ||
       wanted.path.source_index != qp->attributes.path.source_index);
  if (new_peer) RETURN_IF_ERROR(firewall_.AdmitConnection(*qp, wanted));

  qp->attributes = wanted;
  if (wanted.state == QpState::kReset || new_peer) connections_.DropLink(*qp, before);
  if (new_peer) connections_.StartLink(*qp);
  qp->link.on_settled = [this, qp, reply = command.reply](int error) {
    if (qp->attributes.state == QpState::kReset && !qp->lent) {
      sends_.AbandonSends(*qp);
      qp->send.ring.Discard();
      qp->receive.ring.Discard();
    } else if (IsFlushing(*qp)) {
      // It may have failed earlier, and have requests whose doorbell is still on its way.
      completions_.FlushSends(*qp);
      completions_.FlushReceives(*qp);
    }
    reply(error == 0 ? abi::Reply{} : NicRefusal(error));
  };
  connections_.Reconcile(*qp);
  return {};
}

Verdict QpVerbs::Run(const Command& command, const abi::QueryQp& request) {
  const QueuePair* qp = Find(command.context.qps, request.qp);
  if (qp == nullptr) return kNoSuchObject;
  command.reply({.attributes = qp->attributes});
  return {};
}

Verdict QpVerbs::Run(const Command& command, const abi::DestroyQp& request) {
  QueuePair* qp = Find(command.context.qps, request.qp);
  if (qp == nullptr) return kNoSuchObject;
  if (!qp->groups.empty() && !command.context.closing) {
    return Refusal{EBUSY, "the QP is attached to multicast groups; detach it first"};
  }
  groups_.LeaveAllGroups(*qp);
  poller_.StopSends(*qp);
  sends_.AbandonSends(*qp);
  connections_.DropLink(*qp, ConnectionOf(*qp));
  qp->link.on_destroyed = [this, command, qp] {
    const abi::Reply reply{.async_events = qp->async_events};
    quiescer_.Thaw(*qp);
    EraseQp(*qp);
    command.reply(reply);
  };
  connections_.Reconcile(*qp);
  return {};
}

Verdict QpVerbs::Run(const Command& command, const abi::JoinGroup& request) {
  QueuePair* qp = Find(command.context.qps, request.qp);
  if (qp == nullptr) return kNoSuchObject;
  if (!qp->IsDatagram() || !request.group.IsMulticast()) {
    return Refusal{EINVAL, "only a UD QP can be attached, and only to a multicast GID"};
  }
  if (!IsMember(*qp, request.group)) {
    RETURN_IF_ERROR(groups_.Join(*qp, request.group));
  }
  command.reply({});
  return {};
}

Verdict QpVerbs::Run(const Command& command, const abi::LeaveGroup& request) {
  QueuePair* qp = Find(command.context.qps, request.qp);
  if (qp == nullptr) return kNoSuchObject;
  if (!IsMember(*qp, request.group)) {
    return Refusal{EINVAL, "the QP is not attached to that group; check the GID"};
  }
  groups_.Leave(*qp, request.group);
  command.reply({});
  return {};
}

}  // namespace freeflow
