// Multicast groups. A group belongs to its tenant, and each shard knows its own members of it.
#include <algorithm>

#include "core/commands.h"

namespace freeflow {
namespace {

void Leave(ShardState& shard, QueuePair& qp, const Gid group) {
  const auto members = shard.groups.find({qp.context->container->tenant->id, group});
  std::erase(members->second, &qp);
  if (members->second.empty()) shard.groups.erase(members);
  std::erase(qp.groups, group);
  --qp.context->container->usage.memberships;
}

bool IsMember(const QueuePair& qp, const Gid& group) {
  return std::ranges::find(qp.groups, group) != qp.groups.end();
}

Verdict Join(ShardState& shard, QueuePair& qp, const Gid& group) {
  Container& container = *qp.context->container;
  if (container.usage.memberships >= shard.limits.memberships) {
    return Refusal{ENOMEM, "the container is at max_total_mcast_qp_attach; detach some QPs"};
  }
  std::vector<QueuePair*>& members = shard.groups[{container.tenant->id, group}];
  if (std::ranges::count(members, &container, [](const QueuePair* member) {
        return member->context->container;
      }) >= shard.limits.members_per_group) {
    return Refusal{ENOMEM, "the container has max_mcast_qp_attach QPs in that group; detach some"};
  }
  members.push_back(&qp);
  qp.groups.push_back(group);
  ++container.usage.memberships;
  return std::nullopt;
}

}  // namespace

Verdict Run(const Command& command, const abi::JoinGroup& request) {
  QueuePair* qp = Find(command.context.qps, request.qp);
  if (qp == nullptr) return kNoSuchObject;
  if (!qp->IsDatagram() || !request.group.IsMulticast()) {
    return Refusal{EINVAL, "only a UD QP can be attached, and only to a multicast GID"};
  }
  if (!IsMember(*qp, request.group)) {
    if (Verdict refusal = Join(command.shard, *qp, request.group)) return refusal;
  }
  command.reply({});
  return std::nullopt;
}

Verdict Run(const Command& command, const abi::LeaveGroup& request) {
  QueuePair* qp = Find(command.context.qps, request.qp);
  if (qp == nullptr) return kNoSuchObject;
  if (!IsMember(*qp, request.group)) {
    return Refusal{EINVAL, "the QP is not attached to that group; check the GID"};
  }
  Leave(command.shard, *qp, request.group);
  command.reply({});
  return std::nullopt;
}

void LeaveAllGroups(ShardState& shard, QueuePair& qp) {
  while (!qp.groups.empty()) Leave(shard, qp, qp.groups.back());
}

}  // namespace freeflow
