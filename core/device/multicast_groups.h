// Multicast groups. A group belongs to its tenant, and each shard knows its own members of it.
#pragma once

#include <map>
#include <span>
#include <utility>
#include <vector>

#include "core/device/context.h"
#include "core/host/refusal.h"
#include "core/runtime/runtime.h"

namespace freeflow {

class MulticastGroups {
 public:
  explicit MulticastGroups(Runtime& runtime);

  // The QP is not a member yet.
  Verdict Join(QueuePair& qp, const Gid& group);
  void Leave(QueuePair& qp, Gid group);
  void LeaveAllGroups(QueuePair& qp);
  std::span<QueuePair* const> MembersOf(TenantId tenant, const Gid& group) const;

 private:
  Runtime& runtime_;
  std::map<std::pair<TenantId, Gid>, std::vector<QueuePair*>> members_;
};

}  // namespace freeflow
