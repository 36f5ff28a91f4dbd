// Memory-key translation.
//
// A local key is checked here against its region's PD, bounds and rights. A remote key is checked
// by the peer's NIC, so the sender has to learn its physical value: it asks the peer's node once,
// and keeps the answer until that node revokes it.
#pragma once

#include <cstdint>

#include "core/shard_state.h"

namespace freeflow {

// When the cache is this full it starts afresh.
inline constexpr size_t kMaxCachedRemoteKeys = size_t{1} << 20;

VirtualKey NewKey(ShardState& shard, const Endpoint& endpoint);

// The region with that key in the QP's PD, or null.
const Region* FindRegion(QueuePair& qp, VirtualKey key);

// Fills in the segment for the NIC. False if the QP may not use those bytes with `rights`.
// (Here and below, returning a std::optional would cost a stalled load on every request.)
inline bool TranslateLocal(QueuePair& qp, const Unchecked<abi::ScatterEntry>& unchecked,
                           uint32_t rights, nic::Segment& segment) {
  const abi::ScatterEntry& entry = unchecked.value;
  const Region* region = qp.keys.region;
  if (qp.keys.region_epoch != qp.context->region_epoch || region->key != entry.key) [[unlikely]] {
    region = FindRegion(qp, entry.key);
    if (region == nullptr) return false;
  }
  const uint64_t offset = entry.address - region->creation.address;
  if (offset > region->memory.size || entry.length > region->memory.size - offset ||
      (region->creation.access & rights) != rights) {
    return false;
  }
  segment = {entry.address, entry.length, region->local_key};
  return true;
}

// Makes `key` the QP's recent remote key. False if the peer's node has to be asked first.
bool FindRemoteKey(ShardState& shard, QueuePair& qp, VirtualKey key);

// Fills in the physical key, or nic::kNoKey if the peer has none such, so that its NIC refuses the
// request. False while the peer's node is being asked. The QP's link is up.
inline bool TranslateRemote(ShardState& shard, QueuePair& qp, VirtualKey key,
                            PhysicalKey& physical) {
  if (qp.keys.remote != key || qp.keys.remote_epoch != shard.remote_key_epoch) [[unlikely]] {
    if (!FindRemoteKey(shard, qp, key)) return false;
  }
  physical = qp.keys.physical;
  return true;
}

// Makes the region's key unknown, here and on every node that was told of it.
void RevokeKey(ShardState& shard, Context& context, Region& region);

void OnMessage(ShardState& shard, NodeId from, const peer::KeyQuery& query);
void OnMessage(ShardState& shard, NodeId from, const peer::KeyAnswer& answer);
void OnMessage(ShardState& shard, NodeId from, const peer::KeyRevoked& revoked);

}  // namespace freeflow
