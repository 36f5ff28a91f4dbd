// A simulated host: the production core on a simulated NIC, in place of the router around it.
// Its router and its programs take no time.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <random>

#include "backends/sim/sim_nic.h"
#include "core/shard.h"
#include "sim/scenario/scenario.h"

namespace freeflow::sim {

class Cluster;

class SimulatedHost final : private Host {
 public:
  SimulatedHost(Cluster& cluster, Node node);

  // For a call from a chore, or from outside any host. The shard is polled after it.
  Shard& shard() {
    Wake();
    return shard_;
  }
  // Runs it at this same time, when no shard is running and this one knows the time.
  void Later(std::function<void()> chore) {
    chores_.push_back(std::move(chore));
    Wake();
  }

 private:
  struct Letter {
    Picos at;
    NodeId from;
    peer::Message message;
  };

  void Wake();
  void Step();

  uint64_t Random() override { return random_(); }
  std::optional<NodeId> Locate(TenantId tenant, const Gid& address) override;
  std::span<const NodeId> NodesOf(TenantId tenant) override;
  std::optional<nic::Address> PortOf(NodeId node) override;
  void Send(NodeId to, const peer::Message& message) override;
  bool WriteEvent(ContextId context, ChannelHandle channel,
                  std::span<const std::byte> record) override;

  Cluster& cluster_;
  roce::Clock& clock_;
  NodeId id_;
  std::mt19937_64 random_;
  roce::Alarm alarm_{clock_, [this] { Step(); }};
  bool stepping_ = false;
  bool woken_ = false;
  std::deque<std::function<void()>> chores_;
  std::deque<Letter> letters_;
  std::unique_ptr<nic::Nic> nic_;
  std::unique_ptr<SchedulingPolicy> policy_;
  Shard shard_;
};

}  // namespace freeflow::sim
