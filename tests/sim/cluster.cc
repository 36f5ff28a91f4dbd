#include "tests/sim/cluster.h"

#include <algorithm>
#include <cstring>
#include <thread>
#include <utility>

namespace freeflow::test {
namespace {

constexpr uint64_t kLongestMessageDelayNs = 300'000;
constexpr Duration kPollTime{200};

std::vector<std::function<void()>> Wakers(Cluster& cluster, uint32_t nodes) {
  std::vector<std::function<void()>> wakers;
  wakers.reserve(nodes);
  for (uint32_t i = 0; i < nodes; ++i)
    wakers.emplace_back([&cluster, i] { cluster.node(i).Wake(); });
  return wakers;
}

}  // namespace

Node::Node(Cluster& cluster, uint32_t index, std::unique_ptr<nic::Nic> nic,
           const abi::Limits& limits, uint64_t seed, const NamedPolicy& policy)
    : CoreNode(NodeId{index}, seed, std::move(nic), policy.make(), limits), cluster_(cluster) {}

void Node::Receive(NodeId from, const peer::Message& message, Time at) {
  const std::scoped_lock lock(mutex_);
  Enqueue(at, from, message);
}

Time Node::DueAt() {
  const std::scoped_lock lock(mutex_);
  if (woken_) return now_;
  return std::min(next_, NextDelivery());
}

void Node::Step(Time now) {
  if (DueAt() > now) return;
  now_ = now;
  woken_ = false;
  Shard& shard = shard_to_run();
  if (std::exchange(asleep_, false)) shard.Wake();
  {
    const std::scoped_lock lock(mutex_);
    DeliverDue(now);
  }
  ++polls;
  const Shard::PollResult result = shard.Poll(now);
  if (!result.worked) {
    shard.RestIdleContexts(std::chrono::milliseconds(1));
    asleep_ = shard.PrepareToSleep();
  }
  next_ = asleep_ ? result.next : now;
}

std::optional<NodeId> Node::Locate(TenantId tenant, const Gid& address) {
  const std::optional<NodeId> believed = sim::LookUp(beliefs, tenant, address);
  return believed ? believed : sim::LookUp(cluster_.directory, tenant, address);
}

std::span<const NodeId> Node::NodesOf(TenantId tenant) {
  tenant_nodes_.clear();
  for (const auto& [address, node] : cluster_.directory) {
    if (address.first == tenant && std::ranges::count(tenant_nodes_, node) == 0) {
      tenant_nodes_.push_back(node);
    }
  }
  return tenant_nodes_;
}

bool Node::HasRivals(TenantId tenant) { return sim::HasOtherTenants(cluster_.directory, tenant); }

std::optional<nic::Address> Node::PortOf(NodeId node, RailId /*rail*/) {
  return cluster_.node(Raw(node)).nic().capabilities().address;
}

void Node::Send(NodeId to, const peer::Message& message) {
  if (std::holds_alternative<peer::KeyQuery>(message)) ++key_queries_sent;
  if (cluster_.loses_messages || !cluster_.HaveContact(id(), to)) return;
  cluster_.node(Raw(to)).Receive(id(), message, now_ + Duration(Random() % kLongestMessageDelayNs));
}

bool Node::WriteEvent(ContextId context, ChannelHandle channel, std::span<const std::byte> record) {
  auto& events = Events(context, channel);
  if (events.size() >= channel_capacity) return false;
  std::memcpy(&events.emplace_back(), record.data(), record.size());
  return true;
}

Cluster::Cluster(uint32_t nodes, uint64_t seed, const MakeNic& make_nic, const abi::Limits& limits,
                 const NamedPolicy& policy)
    : fabric_(Wakers(*this, nodes)) {
  for (uint32_t i = 0; i < nodes; ++i) {
    nodes_.push_back(
        std::make_unique<Node>(*this, i, make_nic(fabric_, i), limits, seed * nodes + i, policy));
  }
}

void Cluster::SetContact(NodeId one, NodeId other, bool contact) {
  if (one == other || HaveContact(one, other) == contact) return;
  contact ? static_cast<void>(cuts_.erase(std::minmax(one, other)))
          : static_cast<void>(cuts_.insert(std::minmax(one, other)));
  node(Raw(one)).shard().SetReachable(other, contact);
  node(Raw(other)).shard().SetReachable(one, contact);
}

bool Cluster::RunUntil(const std::function<bool()>& condition, Duration timeout) {
  const Time deadline = now_ + timeout;
  while (!condition()) {
    if (now_ >= deadline) return false;
    if (!actions_.empty() && actions_.begin()->first <= now_) {
      actions_.extract(actions_.begin()).mapped()();
      continue;
    }
    if (real_time) {
      const auto start = std::chrono::steady_clock::now();
      for (const auto& node : nodes_) node->Wake();
      for (const auto& node : nodes_) node->Step(now_);
      std::this_thread::yield();
      now_ += std::chrono::steady_clock::now() - start;
      continue;
    }
    Time next = actions_.empty() ? deadline : std::min(deadline, actions_.begin()->first);
    for (const auto& node : nodes_) next = std::min(next, node->DueAt());
    now_ = std::max(next, now_ + kPollTime);
    for (const auto& node : nodes_) node->Step(now_);
  }
  return true;
}

}  // namespace freeflow::test
