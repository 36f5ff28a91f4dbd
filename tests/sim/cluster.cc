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
    : cluster_(cluster),
      id_(NodeId{index}),
      random_(seed),
      nic_(std::move(nic)),
      policy_(policy.make()),
      shard_(id_, limits, *this, *nic_, *policy_) {}

void Node::Receive(NodeId from, const peer::Message& message, Time at) {
  const std::scoped_lock lock(mutex_);
  letters_.push_back({at, from, message});
}

Time Node::DueAt() {
  const std::scoped_lock lock(mutex_);
  if (woken_) return now_;
  return letters_.empty() ? next_ : std::min(next_, letters_.front().at);
}

void Node::Step(Time now) {
  if (DueAt() > now) return;
  now_ = now;
  woken_ = false;
  if (std::exchange(asleep_, false)) shard_.Wake();
  {
    const std::scoped_lock lock(mutex_);
    for (; !letters_.empty() && letters_.front().at <= now; letters_.pop_front()) {
      shard_.Deliver(letters_.front().from, letters_.front().message);
    }
  }
  ++polls;
  const Shard::PollResult result = shard_.Poll(now);
  if (!result.worked) {
    shard_.RestIdleContexts(std::chrono::milliseconds(1));
    asleep_ = shard_.PrepareToSleep();
  }
  next_ = asleep_ ? result.next : now;
}

std::optional<NodeId> Node::Locate(TenantId tenant, const Gid& address) {
  if (beliefs.contains({tenant, address})) return beliefs.at({tenant, address});
  const auto found = cluster_.directory.find({tenant, address});
  return found == cluster_.directory.end() ? std::nullopt : std::optional(found->second);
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

std::optional<nic::Address> Node::PortOf(NodeId node) {
  return cluster_.node(Raw(node)).nic().capabilities().address;
}

void Node::Send(NodeId to, const peer::Message& message) {
  if (std::holds_alternative<peer::KeyQuery>(message)) ++key_queries_sent;
  if (cluster_.loses_messages || !cluster_.HaveContact(id_, to)) return;
  cluster_.node(Raw(to)).Receive(id_, message, now_ + Duration(random_() % kLongestMessageDelayNs));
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

bool Cluster::RunUntil(const std::function<bool()>& condition, Duration patience) {
  const Time deadline = now_ + patience;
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
