#include "core/keys.h"

#include <algorithm>

#include "core/doorbells.h"
#include "core/link.h"

namespace freeflow {
namespace {

Region* RegionInPd(const QueuePair& qp, VirtualKey key) {
  const auto& regions = qp.context->endpoint().regions;
  const auto found = regions.find(key);
  return found != regions.end() && found->second->pd == qp.pd ? found->second : nullptr;
}

void RememberRemote(const ShardState& shard, QueuePair& qp, VirtualKey key, PhysicalKey physical) {
  qp.keys.remote = key;
  qp.keys.physical = physical;
  qp.keys.remote_epoch = shard.remote_key_epoch;
}

}  // namespace

VirtualKey NewKey(ShardState& shard, const Endpoint& endpoint) {
  for (;;) {
    const VirtualKey key{static_cast<uint32_t>(shard.host.Random())};
    // Programs use 0 and all ones to mean "no key".
    if (Raw(key) != 0 && Raw(key) != UINT32_MAX && !endpoint.regions.contains(key)) return key;
  }
}

const Region* FindRegion(QueuePair& qp, VirtualKey key) {
  const Region* region = RegionInPd(qp, key);
  if (region != nullptr) {
    qp.keys.region = region;
    qp.keys.region_epoch = qp.context->region_epoch;
  }
  return region;
}

bool FindRemoteKey(ShardState& shard, QueuePair& qp, VirtualKey key) {
  const NodeId node = *qp.link.peer_node;
  const auto found = shard.remote_keys.find({node, qp.link.peer->domain, key});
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
  context.endpoint().regions.erase(region.key);
  ++context.region_epoch;
  for (const NodeId node : region.told) {
    shard.Tell(node, peer::KeyRevoked{region.pd->domain, region.key});
  }
}

void OnMessage(ShardState& shard, NodeId from, const peer::KeyQuery& query) {
  const QueuePair* qp = FindConnected(shard, from, query.connection);
  if (qp == nullptr) return;
  peer::KeyAnswer answer{ConnectionOf(*qp), qp->pd->domain, query.key};
  Region* region = RegionInPd(*qp, query.key);
  if (region != nullptr && region->remote_key != nic::kNoKey) {
    answer.physical = region->remote_key;
    if (std::ranges::find(region->told, from) == region->told.end()) region->told.push_back(from);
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
  // A refusal is kept by this QP alone, which is about to fail of it.
  if (answer.physical != nic::kNoKey) {
    if (shard.remote_keys.size() >= kMaxCachedRemoteKeys) shard.remote_keys.clear();
    shard.remote_keys[{from, answer.domain, answer.key}] = answer.physical;
  }
  RememberRemote(shard, *qp, answer.key, answer.physical);
  Unblock(shard, *qp);
}

void OnMessage(ShardState& shard, NodeId from, const peer::KeyRevoked& revoked) {
  shard.remote_keys.erase({from, revoked.domain, revoked.key});
  ++shard.remote_key_epoch;
}

}  // namespace freeflow
