#include "sim/engine/host.h"

#include <cstring>

#include "core/policies.h"
#include "sim/engine/cluster.h"

namespace freeflow::sim {
namespace {

constexpr Duration kIdleTime = std::chrono::microseconds(50);

}  // namespace

SimulatedHost::SimulatedHost(Cluster& cluster, Node node)
    : cluster_(cluster),
      clock_(cluster.network.clock),
      id_(NodeId{node}),
      random_(uint64_t{cluster.scenario.seed} << 32 | node),
      nic_(roce::MakeNic(cluster.network, node, {[this] { Wake(); }, cluster.observer.placed})),
      policy_(MakePolicy(cluster.scenario.scheduler)),
      shard_(id_, {}, *this, *nic_, *policy_) {}

void SimulatedHost::Wake() {
  woken_ = true;
  if (!stepping_) alarm_.Set(clock_.now());
}

void SimulatedHost::Step() {
  stepping_ = true;
  shard_.Wake();
  Shard::PollResult result{};
  do {
    woken_ = false;
    for (; !letters_.empty() && letters_.front().at <= clock_.now(); letters_.pop_front())
      shard_.Deliver(letters_.front().from, letters_.front().message);
    result = shard_.Poll(roce::TimeOf(clock_.now()));
    for (; !chores_.empty(); chores_.pop_front()) chores_.front()();
    shard_.RestIdleContexts(kIdleTime);
  } while (woken_ || result.worked || !shard_.PrepareToSleep());
  stepping_ = false;
  alarm_.Set(
      std::min(roce::PicosOf(result.next), letters_.empty() ? kNoTime : letters_.front().at));
}

std::optional<NodeId> SimulatedHost::Locate(TenantId tenant, const Gid& address) {
  return cluster_.Locate(tenant, address);
}

std::span<const NodeId> SimulatedHost::NodesOf(TenantId tenant) { return cluster_.NodesOf(tenant); }

std::optional<nic::Address> SimulatedHost::PortOf(NodeId node) {
  return cluster_.host(Raw(node)).nic_->capabilities().address;
}

// Over a management network that never fails.
void SimulatedHost::Send(NodeId to, const peer::Message& message) {
  SimulatedHost& peer = cluster_.host(Raw(to));
  peer.letters_.push_back({clock_.now() + cluster_.scenario.message_delay, id_, message});
  peer.alarm_.Set(peer.letters_.front().at);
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
