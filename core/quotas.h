// Holds containers and tenants to their quotas: of objects, memory and control verbs a second.
#pragma once

#include "core/commands.h"

namespace freeflow {

// Of its containers on this shard.
Holdings HoldingsOf(const Tenant& tenant);

// The device's limits, lowered to the quotas.
abi::Limits LimitsFor(const ShardState& shard, const Container& container);

Verdict CheckQuotas(const Command& command, const abi::Request& request);

// Why a container that holds that much on another node may not come here, if it may not.
std::optional<std::string> CheckRoom(const Container& container, const Holdings& demand);

// Runs a program's request now, or in the poll at which its turn has come.
void ExecuteInTurn(ShardState& shard, Context& context, HeldRequest request);
void RunHeldRequests(ShardState& shard);

}  // namespace freeflow
