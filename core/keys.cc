#include "core/keys.h"

#include <algorithm>

#include "core/doorbells.h"
#include "core/link.h"

namespace freeflow {
namespace {

template <typename Object>
Object* FindInPd(const std::unordered_map<VirtualKey, Object*>& objects, const Pd* pd,
                 VirtualKey key) {
  const auto found = objects.find(key);
  return found != objects.end() && found->second->pd == pd ? found->second : nullptr;
}

bool HasVirtualKey(const Region& region) {
  return region.local_key != nic::kNoKey && Raw(region.key) != Raw(region.remote_key);
}

VirtualKey CachedAs(VirtualKey key) { return IsWindowKey(key) ? StemOf(key) : key; }

void RememberRemote(const ShardState& shard, QueuePair& qp, VirtualKey key, PhysicalKey physical) {
  qp.keys.remote = key;
  qp.keys.physical =
      IsWindowKey(key) && physical != nic::kNoKey ? WithTagOf(physical, key) : physical;
  qp.keys.remote_epoch = shard.remote_key_epoch;
}

PhysicalKey Disclose(PhysicalKey physical, std::vector<NodeId>& told, NodeId to) {
  if (std::ranges::find(told, to) == told.end()) told.push_back(to);
  return physical;
}

void TellRevoked(ShardState& shard, const std::vector<NodeId>& told, const Pd& pd, VirtualKey key) {
  for (const NodeId node : told) shard.Tell(node, peer::KeyRevoked{pd.domain, key});
}

}  // namespace

// Programs use 0 and all ones to mean "no key", so neither is ever one.
VirtualKey NewRegionKey(ShardState& shard, const Container& container) {
  for (;;) {
    const VirtualKey key{static_cast<uint32_t>(shard.host.Random()) & ~kWindowKeyBit};
    if (Raw(key) != 0 && !container.regions.contains(key)) return key;
  }
}

VirtualKey NewWindowKey(ShardState& shard, const Container& container) {
  for (;;) {
    const VirtualKey key{static_cast<uint32_t>(shard.host.Random()) | kWindowKeyBit};
    if ((Raw(key) | kKeyTagMask) != UINT32_MAX && !container.windows.contains(StemOf(key))) {
      return key;
    }
  }
}

Region* FindRegion(const Context& context, const Pd* pd, VirtualKey key) {
  return FindInPd(context.container->regions, pd, key);
}

Window* FindWindow(const Context& context, const Pd* pd, VirtualKey key) {
  return FindInPd(context.container->windows, pd, StemOf(key));
}

void SettleKey(Container& container, Region& region, const nic::ControlResult& result,
               bool may_change) {
  region.local_key = result.local_key;
  region.remote_key = result.remote_key;
  const VirtualKey physical{Raw(region.remote_key)};
  if (may_change && !container.grant.outside.empty() && !IsWindowKey(physical) &&
      !container.regions.contains(physical)) {
    container.regions.erase(region.key);
    region.key = physical;
    container.regions[region.key] = &region;
  }
  container.virtual_regions += HasVirtualKey(region);
}

bool FindRemoteKey(ShardState& shard, QueuePair& qp, VirtualKey key) {
  if (qp.link.IsOutside()) {
    RememberRemote(shard, qp, key, PhysicalKey{Raw(key)});
    return true;
  }
  const NodeId node = *qp.link.peer_node;
  const auto found = shard.remote_keys.find({node, qp.link.peer->domain, CachedAs(key)});
  if (found != shard.remote_keys.end()) {
    RememberRemote(shard, qp, key, found->second);
    return true;
  }
  // One question at a time, however often the program rewrites the entry.
  if (!qp.keys.awaited) {
    qp.keys.awaited = key;
    shard.Tell(node, peer::KeyQuery{ConnectionOf(qp), key});
  }
  return false;
}

void RevokeKey(ShardState& shard, Context& context, Region& region) {
  context.container->regions.erase(region.key);
  context.container->virtual_regions -= HasVirtualKey(region);
  ++context.region_epoch;
  if (!context.IsAway()) TellRevoked(shard, region.told, *region.pd, region.key);
}

void RevokeKey(ShardState& shard, Context& context, Window& window) {
  context.container->windows.erase(StemOf(window.key));
  if (!context.IsAway()) TellRevoked(shard, window.told, *window.pd, StemOf(window.key));
}

void RevokeAllKeys(ShardState& shard, const Context& context) {
  std::set<std::pair<NodeId, peer::DomainId>> caches;
  const auto note = [&caches](const auto& objects) {
    for (const auto& [handle, object] : objects) {
      for (const NodeId node : object.told) caches.emplace(node, object.pd->domain);
    }
  };
  note(context.regions);
  note(context.windows);
  for (const auto& [node, domain] : caches) shard.Tell(node, peer::KeyRevoked{domain});
}

void ForgetKeysOf(ShardState& shard, NodeId node) {
  std::erase_if(shard.remote_keys,
                [node](const auto& key) { return std::get<NodeId>(key.first) == node; });
  ++shard.remote_key_epoch;
}

void OnMessage(ShardState& shard, NodeId from, const peer::KeyQuery& query) {
  const QueuePair* qp = FindConnected(shard, from, query.connection);
  if (qp == nullptr) return;
  peer::KeyAnswer answer{ConnectionOf(*qp), qp->pd->domain, query.key};
  if (Region* region = FindRegion(*qp->context, qp->pd, query.key)) {
    answer.physical = Disclose(region->remote_key, region->told, from);
  } else if (Window* window = FindWindow(*qp->context, qp->pd, query.key)) {
    answer.physical = Disclose(window->stem, window->told, from);
  }
  shard.Tell(from, answer);
}

void OnMessage(ShardState& shard, NodeId from, const peer::KeyAnswer& answer) {
  QueuePair* qp = FindConnected(shard, from, answer.connection);
  if (qp == nullptr || qp->keys.awaited != answer.key || !qp->link.peer ||
      qp->link.peer->domain != answer.domain) {
    return;
  }
  qp->keys.awaited.reset();
  // A refusal is kept by this QP alone. Keys are random, so that one will hardly come to exist.
  if (answer.physical != nic::kNoKey) {
    if (shard.remote_keys.size() >= kMaxCachedRemoteKeys) shard.remote_keys.clear();
    shard.remote_keys[{from, answer.domain, CachedAs(answer.key)}] = answer.physical;
  }
  RememberRemote(shard, *qp, answer.key, answer.physical);
  Unblock(shard, *qp);
}

void OnMessage(ShardState& shard, NodeId from, const peer::KeyRevoked& revoked) {
  auto& keys = shard.remote_keys;
  const VirtualKey last = revoked.key == VirtualKey{} ? VirtualKey{UINT32_MAX} : revoked.key;
  keys.erase(keys.lower_bound({from, revoked.domain, revoked.key}),
             keys.upper_bound({from, revoked.domain, last}));
  ++shard.remote_key_epoch;
}

}  // namespace freeflow
