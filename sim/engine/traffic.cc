#include "sim/engine/traffic.h"

#include <algorithm>

#include "sim/engine/tcp_carrier.h"

namespace freeflow::sim {
namespace {

constexpr uint64_t kMaxCarrierBytes = uint64_t{8} << 30;

}  // namespace

Traffic::Traffic(const Scenario& scenario)
    : scenario_(scenario),
      cluster_(scenario, {[this](uint64_t address, uint32_t bytes) { OnPlaced(address, bytes); },
                          [this](uint64_t cookie) { OnCompletions(cookie); }}),
      records_(scenario.flows.size()),
      connections_(scenario.connections.size()),
      tenants_(scenario.tenants.size()),
      slots_(scenario.connections.size()) {
  for (uint32_t flow = 0; flow < scenario.flows.size(); ++flow) {
    if (scenario.flows[flow].start != kNoTime) starts_.push_back(flow);
  }
  std::ranges::stable_sort(starts_, {}, [&](uint32_t flow) { return scenario.flows[flow].start; });
  for (uint32_t connection = 0; connection < scenario.connections.size(); ++connection) {
    if (scenario.connections[connection].stop != kNoTime) stops_.push_back(connection);
  }
  std::ranges::stable_sort(stops_, {},
                           [&](uint32_t one) { return scenario.connections[one].stop; });
  start_.Set(first_start());
  StopDueConnections();
}

Picos Traffic::first_start() const {
  return std::min(scenario_.FirstStart(),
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

void Traffic::StopDueConnections() {
  for (; next_stop_ < stops_.size(); ++next_stop_) {
    const Picos at = scenario_.connections[stops_[next_stop_]].stop;
    if (at > now()) return stop_.Set(at);
    if (Carrier* open = slots_[stops_[next_stop_]].carrier.get()) open->Close(outcome::kStopped);
  }
}

// A tenant's figures are about the network, so they leave out what stays inside a server.
void Traffic::SetBusy(uint32_t connection, bool is_busy) {
  const auto set = is_busy ? &Stopwatch::Start : &Stopwatch::Stop;
  (connections_[connection].busy.*set)(roce::TimeOf(now()));
  if (!scenario_.connections[connection].inner)
    (TenantOf(connection).busy.*set)(roce::TimeOf(now()));
}

std::unique_ptr<Carrier> Traffic::Open(uint32_t connection) {
  const Connection& of = scenario_.connections[connection];
  Carrier::Listener& listener = *this;
  if (of.inner) return inner_links_.Open(connection, listener);
  if (!scenario_.workloads[of.workload].uses_tcp)
    return std::make_unique<Conveyor>(cluster_, connection, listener);
  if (!tcp_) tcp_ = roce::TcpStacks::Make(network(), scenario_.tcp);
  return std::make_unique<TcpCarrier>(scenario_, connection, listener, *tcp_, network().clock);
}

void Traffic::Start(uint32_t flow) {
  const uint32_t connection = scenario_.flows[flow].connection;
  if (now() >= scenario_.workloads[scenario_.connections[connection].workload].last_start) {
    End(flow, outcome::kStopped);
    return dependencies_.OnFailed(flow, outcome::kStopped);
  }
  records_[flow] = {now(), kNoTime, outcome::kRunning};
  SetBusy(connection, true);
  Slot& slot = slots_[connection];
  if (!slot.failure.empty()) return OnFlowEnded(flow, slot.failure);
  if (!slot.carrier) {
    const uint64_t cost = Conveyor::CostOf(scenario_, connection);
    if (carrier_bytes_ + cost > kMaxCarrierBytes) return OnFlowEnded(flow, outcome::kRefused);
    carrier_bytes_ += cost;
    slot.carrier = Open(connection);
  }
  slot.carrier->Add(flow);
}

void Traffic::End(uint32_t flow, std::string_view how) {
  const uint32_t connection = scenario_.flows[flow].connection;
  records_[flow].end = now();
  records_[flow].outcome = how;
  Slot& slot = slots_[connection];
  if (++slot.ended_flows == scenario_.connections[connection].flows && slot.carrier)
    slot.carrier->Close(outcome::kFinished);
  ++ended_flows_;
  InterruptIfEnded();
}

void Traffic::OnFlowEnded(uint32_t flow, std::string_view how) {
  const uint32_t connection = scenario_.flows[flow].connection;
  SetBusy(connection, false);
  End(flow, how);
  if (how == outcome::kFinished) return dependencies_.OnFinished(flow);
  slots_[connection].failure = how;
  dependencies_.OnFailed(flow, outcome::kAbandoned);
  InterruptIfEnded();
}

void Traffic::OnClosed(uint32_t connection) {
  closed_.push_back(connection);
  destroy_.Set(now());
}

void Traffic::DestroyClosed() {
  for (const uint32_t connection : std::exchange(closed_, {})) {
    slots_[connection].carrier.reset();
    carrier_bytes_ -= Conveyor::CostOf(scenario_, connection);
  }
}

void Traffic::OnCompletions(uint64_t cookie) {
  if (cookie / 2 >= slots_.size()) return migrations_.OnCompletions(cookie / 2);
  if (Carrier* open = slots_[cookie / 2].carrier.get()) open->OnCompletions(cookie);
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
  OnPayload(connection, bytes);
}

void Traffic::OnPayload(uint32_t connection, uint64_t bytes) {
  if (bytes != 0 && slots_[connection].untaken_bytes == 0) receivers_.push_back(connection);
  slots_[connection].untaken_bytes += bytes;
  connections_[connection].bytes += bytes;
  if (!scenario_.connections[connection].inner) TenantOf(connection).bytes += bytes;
  bytes_ += bytes;
}

std::vector<Delivery> Traffic::TakeDeliveries() {
  std::ranges::sort(receivers_);
  std::vector<Delivery> deliveries;
  for (const uint32_t connection : std::exchange(receivers_, {}))
    deliveries.push_back({connection, std::exchange(slots_[connection].untaken_bytes, 0)});
  return deliveries;
}

}  // namespace freeflow::sim
