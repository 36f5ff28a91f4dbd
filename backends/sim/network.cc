#include "backends/sim/network.h"

#include <algorithm>

namespace freeflow::roce {

Network::Network(const Topology& topology, const Settings& settings, uint32_t seed)
    : settings(settings), seed(seed), routes(topology), ports_of_(topology.is_switch.size()) {
  const auto add_port = [&](Node node, const Link& link) {
    std::vector<Port*>& own = ports_of_[node];
    return own.emplace_back(&ports_.emplace_back(*this, node, own.size(), link));
  };
  for (const Link& link : topology.links) {
    Port* a = add_port(link.a, link);
    Port* b = add_port(link.b, link);
    a->Connect(*b);
    b->Connect(*a);
  }
  for (Node node = 0; node < ports_of_.size(); ++node) {
    if (topology.is_switch[node]) switches_.emplace_back(*this, ports_of_[node]);
  }
}

void Network::SetLinkUp(uint32_t link, bool up) {
  Port& port = ports_[2 * size_t{link}];
  if (port.up() == up) return;
  for (Port* end : {&port, &port.peer()}) end->SetUp(up);
  for (Port* end : {&port, &port.peer()}) end->TellDevice();
  reroutes_.push_back({clock.now() + settings.reroute_delay, link, up});
  RunReroutes();
}

void Network::RunReroutes() {
  for (; !reroutes_.empty() && reroutes_.front().at <= clock.now(); reroutes_.pop_front())
    routes.SetLinkUp(reroutes_.front().link, reroutes_.front().up);
  if (!reroutes_.empty()) reroute_.Set(reroutes_.front().at);
}

void Network::SetLoss(uint32_t link, double chance) {
  Port& port = ports_[2 * size_t{link}];
  for (Port* end : {&port, &port.peer()}) end->SetLoss(chance);
}

Picos Network::RoundTrip(Node from, Node to, uint32_t entropy) {
  Picos time{};
  for (const uint32_t index : routes.Path(from, to, entropy)) {
    const Link& link = ports_[2 * size_t{index}].link();
    time += 2 * link.delay +
            TimeToSend(settings.mtu + kFramingBytes + kAckBytes, static_cast<double>(link.bits));
  }
  return time;
}

uint64_t Network::TakeLongestQueue() {
  uint64_t longest = 0;
  for (Switch& one : switches_) longest = std::max(longest, one.TakeLongestQueue());
  return longest;
}

uint64_t Network::CountBytesInFabric() const {
  uint64_t bytes = 0;
  for (const Port& port : ports_) bytes += port.CountBytesOnWire();
  for (const Switch& one : switches_) bytes += one.CountBytes();
  return bytes;
}

void Network::Drop(Packet& packet, DropCause cause) {
  if (!packet.IsPfc()) {
    counters.dropped_bytes += packet.wire_bytes;
    ++counters.drops[Raw(cause)];
  }
  packets.Return(packet);
}

}  // namespace freeflow::roce
