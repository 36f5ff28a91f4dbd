#include "core/datapath/rkey_cache.h"

#include <algorithm>
#include <set>
#include <utility>

#include "core/device/keys.h"

namespace freeflow {
namespace {

// When the cache is this full it starts afresh.
constexpr size_t kMaxCachedRkeys = size_t{1} << 20;
constexpr std::chrono::seconds kBarrierTimeout{1};

VirtualKey CachedAs(VirtualKey key) { return IsWindowKey(key) ? StemOf(key) : key; }

PhysicalKey Disclose(PhysicalKey physical, std::vector<NodeId>& told, NodeId to) {
  if (std::ranges::find(told, to) == told.end()) told.push_back(to);
  return physical;
}

}  // namespace

RkeyCache::RkeyCache(Runtime& runtime, Registry& registry, SendPoller& poller)
    : runtime_(runtime), registry_(registry), poller_(poller) {}

void RkeyCache::RememberRkey(QueuePair& qp, VirtualKey key, PhysicalKey physical) const {
  qp.keys.remote = key;
  qp.keys.physical =
      IsWindowKey(key) && physical != nic::kNoKey ? WithTagOf(physical, key) : physical;
  qp.keys.remote_epoch = epoch_;
}

void RkeyCache::TellRevoked(const std::vector<NodeId>& told, const Pd& pd, VirtualKey key) {
  for (const NodeId node : told) runtime_.Send(node, peer::KeyRevoked{pd.domain, key});
}

bool RkeyCache::FindRkey(QueuePair& qp, VirtualKey key) {
  if (qp.link.IsOutside()) {
    RememberRkey(qp, key, PhysicalKey{Raw(key)});
    return true;
  }
  const NodeId node = *qp.link.peer_node;
  const auto found = cache_.find({node, qp.link.peer->domain, CachedAs(key)});
  if (found != cache_.end()) {
    RememberRkey(qp, key, found->second);
    return true;
  }
  // One question at a time, however often the program rewrites the entry.
  if (!qp.keys.awaited) {
    qp.keys.awaited = key;
    runtime_.Send(node, peer::KeyQuery{ConnectionOf(qp), key});
  }
  return false;
}

void RkeyCache::OnLent(const QueuePair& qp) {
  if (qp.link.peer_node) lent_.emplace(*qp.link.peer_node, qp.link.peer->domain, qp.flow);
}

void RkeyCache::RecallLentKeys(NodeId node, peer::DomainId first, peer::DomainId last) {
  const auto end = lent_.upper_bound({node, last, FlowId{UINT32_MAX}});
  for (auto next = lent_.lower_bound({node, first, {}}); next != end; next = lent_.erase(next)) {
    const QueuePair* qp = registry_.QpOf(std::get<FlowId>(*next));
    if (qp != nullptr && qp->lent && !qp->link.on_destroyed)
      qp->lent->link->key_epoch = ++qp->lent->key_epoch;
  }
}

void RkeyCache::RevokeKey(Context& context, Region& region) {
  context.container->regions.erase(region.key);
  context.container->virtual_regions -= HasVirtualKey(context, region);
  ++context.region_epoch;
  if (!context.IsAway()) TellRevoked(region.told, *region.pd, region.key);
}

void RkeyCache::RevokeKey(Context& context, Window& window) {
  context.container->windows.erase(StemOf(window.key));
  if (!context.IsAway()) TellRevoked(window.told, *window.pd, StemOf(window.key));
}

void RkeyCache::RevokeAllKeys(const Context& context) {
  std::set<std::pair<NodeId, peer::DomainId>> caches;
  const auto note = [&caches](const auto& objects) {
    for (const auto& [handle, object] : objects) {
      for (const NodeId node : object.told) caches.emplace(node, object.pd->domain);
    }
  };
  note(context.regions);
  note(context.windows);
  for (const auto& [node, domain] : caches) runtime_.Send(node, peer::KeyRevoked{domain});
}

// A peer that connects later has read the revocation by then.
void RkeyCache::AwaitRevocation(const Context& context, const Region& region,
                                std::function<void()> then) {
  const uint64_t serial = ++last_serial_;
  std::set<Gid> asked;
  for (const auto& [handle, qp] : context.qps) {
    if (qp.pd != region.pd || !qp.link.peer_node ||
        std::ranges::find(region.told, *qp.link.peer_node) == region.told.end())
      continue;
    if (const peer::Connection connection = ConnectionOf(qp);
        asked.insert(connection.to.address).second)
      runtime_.Send(*qp.link.peer_node, peer::Barrier{connection, serial});
  }
  if (asked.empty()) return then();
  waits_[serial] = {asked.size(), kNever, std::move(then)};
  // In the next poll, which knows the time.
  runtime_.Defer([this, serial] {
    if (const auto wait = waits_.find(serial); wait != waits_.end())
      deadlines_.Add(wait->second.deadline = runtime_.now() + kBarrierTimeout, serial);
  });
}

void RkeyCache::EndWait(uint64_t serial) {
  const Wait wait = std::move(waits_.extract(serial).mapped());
  deadlines_.Remove(wait.deadline, serial);
  wait.then();
}

void RkeyCache::OnMessage(NodeId from, const peer::Barrier& barrier) {
  if (!barrier.is_returned) {
    peer::Barrier returned{barrier.connection, barrier.serial, true};
    std::swap(returned.connection.from, returned.connection.to);
    return runtime_.Send(from, returned);
  }
  const auto wait = waits_.find(barrier.serial);
  if (wait != waits_.end() && --wait->second.barriers == 0) EndWait(barrier.serial);
}

void RkeyCache::ForgetKeysOf(NodeId node) {
  std::erase_if(cache_, [node](const auto& key) { return std::get<NodeId>(key.first) == node; });
  RecallLentKeys(node, {}, peer::DomainId{UINT64_MAX});
  ++epoch_;
}

void RkeyCache::OnMessage(NodeId from, const peer::KeyQuery& query) {
  const QueuePair* qp = registry_.FindConnected(from, query.connection);
  if (qp == nullptr) return;
  qp->context->was_reached = true;
  peer::KeyAnswer answer{ConnectionOf(*qp), qp->pd->domain, query.key};
  if (Region* region = FindRegion(*qp->context, qp->pd, query.key)) {
    answer.physical = Disclose(region->rkey, region->told, from);
  } else if (Window* window = FindWindow(*qp->context, qp->pd, query.key)) {
    answer.physical = Disclose(window->stem, window->told, from);
  }
  runtime_.Send(from, answer);
}

void RkeyCache::OnMessage(NodeId from, const peer::KeyAnswer& answer) {
  QueuePair* qp = registry_.FindConnected(from, answer.connection);
  if (qp == nullptr || qp->keys.awaited != answer.key || !qp->link.peer ||
      qp->link.peer->domain != answer.domain) {
    return;
  }
  qp->keys.awaited.reset();
  // A refusal is kept by this QP alone. Keys are random, so that one will hardly come to exist.
  if (answer.physical != nic::kNoKey) {
    if (cache_.size() >= kMaxCachedRkeys) cache_.clear();
    cache_[{from, answer.domain, CachedAs(answer.key)}] = answer.physical;
  }
  RememberRkey(*qp, answer.key, answer.physical);
  poller_.Unblock(*qp);
}

void RkeyCache::OnMessage(NodeId from, const peer::KeyRevoked& revoked) {
  const VirtualKey last = revoked.key == VirtualKey{} ? VirtualKey{UINT32_MAX} : revoked.key;
  cache_.erase(cache_.lower_bound({from, revoked.domain, revoked.key}),
               cache_.upper_bound({from, revoked.domain, last}));
  RecallLentKeys(from, revoked.domain, revoked.domain);
  ++epoch_;
}

}  // namespace freeflow
