// Holds a tenant to its limit across the cluster, with no help from the orchestrator.
//
// While a tenant with a limit sends, its nodes tell each other at intervals what they have sent and
// would like to. Each then allows itself what a max-min division would give it if it wanted
// everything, so nothing is set aside for a node that has no use for it. Reports come late, so all
// nodes also count what the tenant has sent beyond the limit, and lower it until that is repaid.
#pragma once

#include "core/shard_state.h"

namespace freeflow {

// Hands the tenant's terms to the policy, with this node's part of the limit.
void ApplyTerms(ShardState& shard, Tenant& tenant);

// The tenant has a limit, and has had a turn.
void CountAgainstLimit(ShardState& shard, Tenant& tenant, const Work& work);

void ReviewSharedLimits(ShardState& shard);
void OnMessage(ShardState& shard, NodeId from, const peer::Demand& message);

}  // namespace freeflow
