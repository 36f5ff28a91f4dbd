#include "sim/engine/traffic.h"

#include <algorithm>

namespace freeflow::sim {
namespace {

constexpr uint64_t kMaxConveyorBytes = uint64_t{8} << 30;

}  // namespace

Traffic::Traffic(const Scenario& scenario)
    : scenario_(scenario),
      cluster_(scenario, {[this](uint64_t address, uint32_t bytes) { OnPlaced(address, bytes); },
                          [this](uint64_t cookie) { OnCompletions(cookie); }}),
      records_(scenario.flows.size()),
      connections_(scenario.connections.size()),
      tenants_(scenario.tenants.size()),
      carriers_(scenario.connections.size()) {
  for (uint32_t flow = 0; flow < scenario.flows.size(); ++flow) {
    if (scenario.flows[flow].start != kNoTime) starts_.push_back(flow);
  }
  std::ranges::stable_sort(starts_, {}, [&](uint32_t flow) { return scenario.flows[flow].start; });
  start_.Set(first_start());
  for (const Workload& workload : scenario.workloads) stop_.Set(workload.stop);
}

Picos Traffic::first_start() const {
  return std::min(scenario_.flows[starts_.front()].start,
                  scenario_.relocations.empty() ? kNoTime : scenario_.relocations.front().at);
}

void Traffic::InterruptIfEnded() {
  if (has_ended()) network().clock.Interrupt();
}

Meter& Traffic::TenantOf(uint32_t connection) {
  return tenants_[scenario_.containers[scenario_.connections[connection].from].tenant];
}

void Traffic::StartDueFlows() {
  for (; next_start_ < starts_.size(); ++next_start_) {
    const Picos at = scenario_.flows[starts_[next_start_]].start;
    if (at > now()) return start_.Set(at);
    Start(starts_[next_start_]);
  }
}

void Traffic::StopDueWorkloads() {
  for (size_t i = 0; i < carriers_.size(); ++i) {
    if (carriers_[i].conveyor &&
        scenario_.workloads[scenario_.connections[i].workload].stop <= now())
      carriers_[i].conveyor->Close(outcome::kStopped);
  }
  for (const Workload& workload : scenario_.workloads) {
    if (workload.stop > now()) stop_.Set(workload.stop);
  }
}

void Traffic::Start(uint32_t flow) {
  const uint32_t connection = scenario_.flows[flow].connection;
  records_[flow] = {now(), kNoTime, outcome::kRunning};
  for (Meter* meter : {&connections_[connection], &TenantOf(connection)})
    meter->busy.Start(roce::TimeOf(now()));
  Carrier& carrier = carriers_[connection];
  if (!carrier.failure.empty()) return OnFlowEnded(flow, carrier.failure);
  if (!carrier.conveyor) {
    const uint64_t cost = Conveyor::CostOf(scenario_, connection);
    if (conveyor_bytes_ + cost > kMaxConveyorBytes) return OnFlowEnded(flow, outcome::kRefused);
    conveyor_bytes_ += cost;
    carrier.conveyor =
        std::make_unique<Conveyor>(cluster_, connection, static_cast<Listener&>(*this));
  }
  carrier.conveyor->Add(flow);
}

void Traffic::End(uint32_t flow, std::string_view how) {
  const uint32_t connection = scenario_.flows[flow].connection;
  records_[flow].end = now();
  records_[flow].outcome = how;
  Carrier& carrier = carriers_[connection];
  if (++carrier.ended_flows == scenario_.connections[connection].flows && carrier.conveyor)
    carrier.conveyor->Close(outcome::kFinished);
  ++ended_flows_;
  InterruptIfEnded();
}

void Traffic::OnFlowEnded(uint32_t flow, std::string_view how) {
  const uint32_t connection = scenario_.flows[flow].connection;
  for (Meter* meter : {&connections_[connection], &TenantOf(connection)})
    meter->busy.Stop(roce::TimeOf(now()));
  End(flow, how);
  uint32_t next = scenario_.flows[flow].next;
  if (how == outcome::kFinished) return next == Flow::kNone ? void() : Start(next);
  carriers_[connection].failure = how;
  for (; next != Flow::kNone; next = scenario_.flows[next].next) End(next, outcome::kAbandoned);
}

void Traffic::OnClosed(uint32_t connection) {
  carriers_[connection].conveyor.reset();
  conveyor_bytes_ -= Conveyor::CostOf(scenario_, connection);
}

void Traffic::OnCompletions(uint64_t cookie) {
  if (cookie / 2 >= carriers_.size()) return migrations_.OnCompletions(cookie / 2);
  if (Conveyor* open = carriers_[cookie / 2].conveyor.get()) open->OnCompletions(cookie);
}

void Traffic::OnPlaced(uint64_t address, uint32_t bytes) {
  const auto connection = static_cast<uint32_t>(address >> Conveyor::kAddressBits);
  if (connection >= connections_.size()) {
    tenants_.back().bytes += bytes;
    return;
  }
  if (!migrations_.records().empty()) {
    migrations_.OnPayload(scenario_.connections[connection].from);
    migrations_.OnPayload(scenario_.connections[connection].to);
  }
  connections_[connection].bytes += bytes;
  TenantOf(connection).bytes += bytes;
  bytes_ += bytes;
}

}  // namespace freeflow::sim
