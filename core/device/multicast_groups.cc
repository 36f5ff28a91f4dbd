#include "core/device/multicast_groups.h"

#include <algorithm>
#include <cerrno>

namespace freeflow {

MulticastGroups::MulticastGroups(Runtime& runtime) : runtime_(runtime) {}

void MulticastGroups::Leave(QueuePair& qp, const Gid group) {
  const auto members = members_.find({qp.context->container->tenant->id, group});
  std::erase(members->second, &qp);
  if (members->second.empty()) members_.erase(members);
  std::erase(qp.groups, group);
  --qp.context->container->usage.memberships;
}

Verdict MulticastGroups::Join(QueuePair& qp, const Gid& group) {
  Container& container = *qp.context->container;
  if (container.usage.memberships >= runtime_.limits().memberships) {
    return Refusal{ENOMEM, "the container is at max_total_mcast_qp_attach; detach some QPs"};
  }
  std::vector<QueuePair*>& members = members_[{container.tenant->id, group}];
  if (std::ranges::count(members, &container, [](const QueuePair* member) {
        return member->context->container;
      }) >= runtime_.limits().members_per_group) {
    return Refusal{ENOMEM, "the container has max_mcast_qp_attach QPs in that group; detach some"};
  }
  members.push_back(&qp);
  qp.groups.push_back(group);
  ++container.usage.memberships;
  return {};
}

void MulticastGroups::LeaveAllGroups(QueuePair& qp) {
  while (!qp.groups.empty()) Leave(qp, qp.groups.back());
}

std::span<QueuePair* const> MulticastGroups::MembersOf(TenantId tenant, const Gid& group) const {
  const auto found = members_.find({tenant, group});
  return found == members_.end() ? std::span<QueuePair* const>() : found->second;
}

}  // namespace freeflow
