// Memory-key translation.
//
// A local key is checked here against its region's PD, bounds and rights. A remote key is checked
// by the peer's NIC, so the sender has to learn its physical value: it asks the peer's node once,
// and keeps the answer until that node revokes it.
#pragma once

#include <cstdint>
#include <optional>

#include "core/shard_state.h"

namespace freeflow {

// When the cache is this full it starts afresh.
inline constexpr size_t kMaxCachedRemoteKeys = size_t{1} << 20;

VirtualKey NewKey(ShardState& shard, const Endpoint& endpoint);

// The region with that key in the QP's PD, or null.
const Region* FindRegion(QueuePair& qp, VirtualKey key);

// The segment for the NIC, or none if the QP may not use those bytes with `rights`.
inline std::optional<nic::Segment> TranslateLocal(QueuePair& qp,
                                                  const Unchecked<abi::ScatterEntry>& unchecked,
                                                  uint32_t rights) {
  const abi::ScatterEntry& entry = unchecked.value;
  const Region* region = qp.keys.region;
  if (qp.keys.region_epoch != qp.context->region_epoch || region->key != entry.key) {
    region = FindRegion(qp, entry.key);
    if (region == nullptr) return std::nullopt;
  }
  const uint64_t offset = entry.address - region->creation.address;
  if (offset > region->memory.size || entry.length > region->memory.size - offset ||
      (region->creation.access & rights) != rights) {
    return std::nullopt;
  }
  return nic::Segment{entry.address, entry.length, region->local_key};
}

std::optional<PhysicalKey> FindRemoteKey(ShardState& shard, QueuePair& qp, VirtualKey key);

// The physical key, or nic::kNoKey if the peer has none such, so that its NIC refuses the request.
// None while the peer's node is being asked. The QP's link is up.
inline std::optional<PhysicalKey> TranslateRemote(ShardState& shard, QueuePair& qp,
                                                  VirtualKey key) {
  if (qp.keys.remote == key && qp.keys.remote_epoch == shard.remote_key_epoch) {
    return qp.keys.physical;
  }
  return FindRemoteKey(shard, qp, key);
}

// Makes the region's key unknown, here and on every node that was told of it.
void RevokeKey(ShardState& shard, Context& context, Region& region);

void OnMessage(ShardState& shard, NodeId from, const peer::KeyQuery& query);
void OnMessage(ShardState& shard, NodeId from, const peer::KeyAnswer& answer);
void OnMessage(ShardState& shard, NodeId from, const peer::KeyRevoked& revoked);

}  // namespace freeflow
