// Memory-key translation.
//
// A local key is checked here against its region's PD, bounds and rights. A remote key is checked
// by the peer's NIC, so the sender has to learn its physical value: it asks the peer's node once,
// and keeps the answer until that node revokes it. Of a window's key only the stem is translated,
// so binding and invalidating tell no other node anything.
#pragma once

#include <cstdint>

#include "core/shard_state.h"

namespace freeflow {

// When the cache is this full it starts afresh.
inline constexpr size_t kMaxCachedRemoteKeys = size_t{1} << 20;

// The top bit tells a window's key from a region's.
inline constexpr uint32_t kWindowKeyBit = 1U << 31;
constexpr bool IsWindowKey(VirtualKey key) { return (Raw(key) & kWindowKeyBit) != 0; }

VirtualKey NewRegionKey(ShardState& shard, const Container& container);
VirtualKey NewWindowKey(ShardState& shard, const Container& container);

// The NIC has registered the region. Programs pass keys to their peers unseen, and a host outside
// has no router to translate them. So a container that may talk to one gets the NIC's own.
void SettleKey(Container& container, Region& region, const nic::ControlResult& result,
               bool may_change);

// The region or window with that key in that PD, or null. A window's tag is not looked at.
Region* FindRegion(const Context& context, const Pd* pd, VirtualKey key);
Window* FindWindow(const Context& context, const Pd* pd, VirtualKey key);

inline bool Covers(const Region& region, uint64_t address, uint64_t length) {
  const uint64_t offset = address - region.creation.address;
  return offset <= region.memory.size && length <= region.memory.size - offset;
}

// The entry's region, or null if the queue may not use those bytes with `rights`.
inline const Region* CheckLocal(LocalKeys& keys, const Unchecked<abi::ScatterEntry>& unchecked,
                                uint32_t rights) {
  const abi::ScatterEntry& entry = unchecked.value;
  if (keys.epoch != keys.context->region_epoch || keys.recent->key != entry.key) [[unlikely]] {
    const Region* found = FindRegion(*keys.context, keys.pd, entry.key);
    if (found == nullptr) return nullptr;
    keys.recent = found;
    keys.epoch = keys.context->region_epoch;
  }
  const Region& region = *keys.recent;
  return Covers(region, entry.address, entry.length) && (region.creation.access & rights) == rights
             ? &region
             : nullptr;
}

// Fills in the segment for the NIC, if CheckLocal() allows.
// (Here and below, returning a std::optional would cost a stalled load on every request.)
inline bool TranslateLocal(LocalKeys& keys, const Unchecked<abi::ScatterEntry>& entry,
                           uint32_t rights, nic::Segment& segment) {
  const Region* region = CheckLocal(keys, entry, rights);
  if (region == nullptr) return false;
  segment = {entry.value.address, entry.value.length, region->local_key};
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

// Make the key unknown, here and on every node that was told of it.
void RevokeKey(ShardState& shard, Context& context, Region& region);
void RevokeKey(ShardState& shard, Context& context, Window& window);

// For a context that has left, whose objects then go untold.
void RevokeAllKeys(ShardState& shard, const Context& context);
// Revocations by that node may have been lost.
void ForgetKeysOf(ShardState& shard, NodeId node);

void OnMessage(ShardState& shard, NodeId from, const peer::KeyQuery& query);
void OnMessage(ShardState& shard, NodeId from, const peer::KeyAnswer& answer);
void OnMessage(ShardState& shard, NodeId from, const peer::KeyRevoked& revoked);

}  // namespace freeflow
