#include "sim/engine/host.h"

#include <cstring>

#include "core/sched/policies.h"
#include "sim/engine/cluster.h"

namespace freeflow::sim {
namespace {

constexpr Duration kIdleTime = std::chrono::microseconds(50);

}  // namespace

SimulatedHost::SimulatedHost(Cluster& cluster, Node node)
    : CoreNode(NodeId{node}, uint64_t{cluster.scenario.seed} << 32 | node,
               roce::MakeNic(cluster.network, node, {[this] { Wake(); }, cluster.observer.placed}),
               MakePolicy(cluster.scenario.scheduler), {}),
      cluster_(cluster),
      clock_(cluster.network.clock) {}

void SimulatedHost::Wake() {
  woken_ = true;
  if (!stepping_) alarm_.Set(clock_.now());
}

void SimulatedHost::Step() {
  stepping_ = true;
  Shard& shard = shard_to_run();
  shard.Wake();
  Shard::PollResult result{};
  do {
    woken_ = false;
    DeliverDue(clock_.now());
    result = shard.Poll(roce::TimeOf(clock_.now()));
    for (; !tasks_.empty(); tasks_.pop_front()) tasks_.front()();
    shard.RestIdleContexts(kIdleTime);
  } while (woken_ || result.worked || !shard.PrepareToSleep());
  stepping_ = false;
  alarm_.Set(std::min(roce::PicosOf(result.next), NextDelivery()));
}

std::optional<NodeId> SimulatedHost::Locate(TenantId tenant, const Gid& address) {
  return cluster_.Locate(tenant, address);
}

std::span<const NodeId> SimulatedHost::NodesOf(TenantId tenant) { return cluster_.NodesOf(tenant); }

bool SimulatedHost::HasRivals(TenantId tenant) {
  return HasOtherTenants(cluster_.directory(), tenant);
}

NodeId SimulatedHost::FabricArbiter() { return NodeId{cluster_.scenario.containers.front().host}; }

std::optional<nic::Address> SimulatedHost::PortOf(NodeId node, RailId /*rail*/) {
  return cluster_.host(Raw(node)).nic().capabilities().address;
}

// Over a management network that never fails.
void SimulatedHost::Send(NodeId to, const peer::Message& message) {
  SimulatedHost& peer = cluster_.host(Raw(to));
  peer.Enqueue(clock_.now() + cluster_.scenario.message_delay, id(), message);
  peer.alarm_.Set(peer.NextDelivery());
}

// A failure shows in completions too, so other events are of no use here.
bool SimulatedHost::WriteEvent(ContextId /*context*/, ChannelHandle channel,
                               std::span<const std::byte> record) {
  if (channel == abi::kAsyncChannel) return true;
  abi::CompletionEventRecord event{};
  std::memcpy(&event, record.data(), sizeof event);
  Later([this, event] { cluster_.observer.completed(event.cookie); });
  return true;
}

}  // namespace freeflow::sim
