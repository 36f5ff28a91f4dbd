// A simulated host: the production core on a simulated NIC, in place of the router around it.
// Its router and its programs take no time.
#pragma once

#include <deque>
#include <functional>
#include <memory>

#include "backends/sim/sim_nic.h"
#include "sim/node/core_node.h"
#include "sim/scenario/scenario.h"

namespace freeflow::sim {

class Cluster;

class SimulatedHost final : public CoreNode<Picos> {
 public:
  SimulatedHost(Cluster& cluster, Node node);

  Picos now() const { return clock_.now(); }
  void Wake() override;
  // Runs it at this same time, when no shard is running and this one knows the time.
  void Later(std::function<void()> task) {
    tasks_.push_back(std::move(task));
    Wake();
  }

 private:
  void Step();

  std::optional<NodeId> Locate(TenantId tenant, const Gid& address) override;
  std::span<const NodeId> NodesOf(TenantId tenant) override;
  bool HasRivals(TenantId tenant) override;
  NodeId FabricArbiter() override;
  std::optional<nic::Address> PortOf(NodeId node, RailId rail) override;
  void Send(NodeId to, const peer::Message& message) override;
  bool WriteEvent(ContextId context, ChannelHandle channel,
                  std::span<const std::byte> record) override;

  Cluster& cluster_;
  roce::Clock& clock_;
  roce::Alarm alarm_{clock_, [this] { Step(); }};
  bool stepping_ = false;
  bool woken_ = false;
  std::deque<std::function<void()>> tasks_;
};

}  // namespace freeflow::sim
