// Holds containers and tenants to their quotas: of objects, memory and control verbs a second.
#pragma once

#include "core/commands.h"

namespace freeflow {

// On the whole host.
Holdings HoldingsOf(const Tenant& tenant);

// How many of a NIC's objects of one kind are for containers that hold more than a few.
uint32_t LessReserve(uint32_t count_of_nic);

// The device's limits, lowered to the quotas.
abi::Limits LimitsFor(const ShardState& shard, const Container& container);

// Sets the command's lease, unless a quota or the NIC's reserve forbids what it would make.
Verdict TakeLease(Command& command, const abi::Request& request);
// For a context that is arriving, which CheckRoom() has judged as a whole.
SharedLease LeaseResizedRing(const Container& container, uint64_t bytes);

// An upper estimate of what the NIC and its driver allocate in the router, completions included.
uint64_t NicQueueBytes(const ShardState& shard, const abi::CreateQp& request);
uint64_t NicQueueBytes(const ShardState& shard, const abi::CreateSrq& request);

// Why a container that holds that much on another node may not come here, if it may not.
std::optional<std::string> CheckRoom(const Container& container, const Holdings& demand);

// Runs a program's request now, or in the poll at which its turn has come.
void ExecuteInTurn(ShardState& shard, Context& context, HeldRequest request);
void RunHeldRequests(ShardState& shard);

}  // namespace freeflow
