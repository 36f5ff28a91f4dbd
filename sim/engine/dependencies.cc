#include "sim/engine/dependencies.h"

namespace freeflow::sim {
namespace {

constexpr uint32_t kFailed = UINT32_MAX;
// A rank that is still frozen is looked at no more often.
constexpr Picos kShortestWait = std::chrono::microseconds(1);

}  // namespace

Dependencies::Dependencies(Cluster& cluster, Listener& listener)
    : cluster_(cluster), listener_(listener), opened_at_(scenario_.gates.size(), kNoTime) {
  for (const Flow& flow : scenario_.flows) flow_waits_.push_back(flow.waits);
  for (const Gate& gate : scenario_.gates) {
    if (gate.waits == 0) Await(gate_waits_.size(), gate.delay);
    gate_waits_.push_back(gate.waits);
  }
}

Picos Dependencies::FrozenTimeOf(uint32_t gate) {
  const uint32_t container = scenario_.gates[gate].container;
  return container == kNone ? Picos{} : cluster_.program(container).FrozenTime();
}

void Dependencies::Await(uint32_t gate, Picos delay) {
  due_.push({cluster_.network.clock.now() + delay, gate, FrozenTimeOf(gate)});
  alarm_.Set(due_.top().at);
}

void Dependencies::ReleaseFlow(uint32_t flow) {
  if (flow == kNone || flow_waits_[flow] == kFailed) return;
  if (--flow_waits_[flow] == 0) listener_.Start(flow);
}

void Dependencies::ReleaseGate(uint32_t gate) {
  if (gate == kNone || gate_waits_[gate] == kFailed) return;
  if (--gate_waits_[gate] == 0) Await(gate, scenario_.gates[gate].delay);
}

void Dependencies::OpenDueGates() {
  const Picos now = cluster_.network.clock.now();
  while (!due_.empty() && due_.top().at <= now) {
    const Due due = due_.top();
    due_.pop();
    // A rank computes nothing while a migration has it frozen.
    if (const Picos lost = FrozenTimeOf(due.gate) - due.frozen; lost != Picos{}) {
      Await(due.gate, std::max(lost, kShortestWait));
      continue;
    }
    opened_at_[due.gate] = now;
    for (const uint32_t gate : scenario_.gates[due.gate].gates) ReleaseGate(gate);
    for (const uint32_t flow : scenario_.gates[due.gate].flows) ReleaseFlow(flow);
    --closed_gates_;
  }
  if (!due_.empty()) alarm_.Set(due_.top().at);
  listener_.OnGatesOpened();
}

void Dependencies::OnFinished(uint32_t flow) {
  ReleaseGate(scenario_.flows[flow].gate);
  ReleaseFlow(scenario_.flows[flow].next);
}

void Dependencies::OnFailed(uint32_t flow, std::string_view how) {
  std::vector<uint32_t> flows = {scenario_.flows[flow].next};
  std::vector<uint32_t> gates = {scenario_.flows[flow].gate};
  const auto fails_now = [](std::vector<uint32_t>& waits, uint32_t index) {
    return index != kNone && std::exchange(waits[index], kFailed) != kFailed;
  };
  while (!flows.empty() || !gates.empty()) {
    std::vector<uint32_t>& list = flows.empty() ? gates : flows;
    const uint32_t index = list.back();
    list.pop_back();
    if (&list == &flows && fails_now(flow_waits_, index)) {
      listener_.End(index, how);
      flows.push_back(scenario_.flows[index].next);
      gates.push_back(scenario_.flows[index].gate);
    } else if (&list == &gates && fails_now(gate_waits_, index)) {
      --closed_gates_;
      std::ranges::copy(scenario_.gates[index].flows, std::back_inserter(flows));
      std::ranges::copy(scenario_.gates[index].gates, std::back_inserter(gates));
    }
  }
}

}  // namespace freeflow::sim
