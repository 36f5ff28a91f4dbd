// Several cores in one process, with everything that they need handed in from one seed.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <set>
#include <vector>

#include "backends/soft/fabric.h"
#include "core/sched/policies.h"
#include "sim/node/core_node.h"

namespace freeflow::test {

class Cluster;

// One shard and its surroundings. It sleeps as a router does, so a lost wake-up shows as a hang.
// Only Receive() and Wake() may be called from another thread.
class Node final : public sim::CoreNode<Time> {
 public:
  Node(Cluster& cluster, uint32_t index, std::unique_ptr<nic::Nic> nic, const abi::Limits& limits,
       uint64_t seed, const NamedPolicy& policy);

  void Wake() override { woken_ = true; }
  void Receive(NodeId from, const peer::Message& message, Time at);
  // Polls the shard if it is due.
  void Step(Time now);
  Time DueAt();

  // The records that are waiting in an event channel, which holds `channel_capacity`.
  std::deque<abi::AsyncEventRecord>& Events(ContextId context, ChannelHandle channel) {
    return events_[{context, channel}];
  }
  size_t channel_capacity = SIZE_MAX;
  uint64_t polls = 0;
  uint64_t key_queries_sent = 0;
  // Where it takes addresses to be, whatever the cluster's directory says.
  sim::Directory beliefs;
  // What its Kubernetes agent has told it.
  std::map<Gid, std::vector<Profile>> profiles;

 private:
  std::optional<NodeId> Locate(TenantId tenant, const Gid& address) override;
  std::span<const NodeId> NodesOf(TenantId tenant) override;
  std::span<const Profile> ProfilesAt(TenantId /*tenant*/, const Gid& address) override {
    return profiles[address];
  }
  bool HasRivals(TenantId tenant) override;
  NodeId FabricArbiter() override { return NodeId{0}; }
  std::optional<nic::Address> PortOf(NodeId node, RailId rail) override;
  void Send(NodeId to, const peer::Message& message) override;
  bool WriteEvent(ContextId context, ChannelHandle channel,
                  std::span<const std::byte> record) override;

  Cluster& cluster_;

  std::atomic<bool> woken_{false};
  bool asleep_ = false;
  Time now_{};
  Time next_ = kNever;
  std::mutex mutex_;

  std::vector<NodeId> tenant_nodes_;
  std::map<std::pair<ContextId, ChannelHandle>, std::deque<abi::AsyncEventRecord>> events_;
};

class Cluster {
 public:
  using MakeNic = std::function<std::unique_ptr<nic::Nic>(soft::Fabric& fabric, uint32_t port)>;

  Cluster(uint32_t nodes, uint64_t seed, const MakeNic& make_nic, const abi::Limits& limits = {},
          const NamedPolicy& policy = Policies().front());

  Node& node(uint32_t index) { return *nodes_.at(index); }
  Time now() const { return now_; }

  // Runs every node, on this thread and the simulated clock. False if `timeout` runs out first.
  bool RunUntil(const std::function<bool()>& condition,
                Duration timeout = std::chrono::seconds(30));
  void RunFor(Duration duration) {
    RunUntil([] { return false; }, duration);
  }

  // `action` runs between two steps.
  void After(Duration delay, std::function<void()> action) {
    actions_.emplace(now_ + delay, std::move(action));
  }
  uint32_t size() const { return nodes_.size(); }
  // Messages between the two are lost while they have no contact. Their NICs still reach each
  // other.
  void SetContact(NodeId one, NodeId other, bool contact);
  bool HaveContact(NodeId one, NodeId other) const {
    return !cuts_.contains(std::minmax(one, other));
  }

  sim::Directory directory;
  // For NICs with threads of their own: every node is polled at every step, and waits are real.
  bool real_time = false;
  bool loses_messages = false;

 private:
  soft::Fabric fabric_;
  std::vector<std::unique_ptr<Node>> nodes_;
  std::set<std::pair<NodeId, NodeId>> cuts_;
  std::multimap<Time, std::function<void()>> actions_;
  Time now_{};
};

}  // namespace freeflow::test
