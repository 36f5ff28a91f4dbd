#include "backends/sim/fabric/network.h"

#include <algorithm>

namespace freeflow::roce {

Network::Network(const Topology& topology, const Settings& settings, uint32_t seed)
    : settings(settings), seed(seed), routes(topology), ports_of_(topology.is_switch.size()) {
  const auto add_port = [&](Node node, const Link& link) {
    std::vector<Port*>& own = ports_of_[node];
    return own.emplace_back(&ports_.emplace_back(*this, node, own.size(), ports_.size(), link));
  };
  uint64_t host_bits = UINT64_MAX;
  for (const Link& link : topology.links) {
    if (!topology.is_switch[link.a] || !topology.is_switch[link.b])
      host_bits = std::min(host_bits, link.bits);
    Port* a = add_port(link.a, link);
    Port* b = add_port(link.b, link);
    a->Connect(*b);
    b->Connect(*a);
  }
  for (Node node = 0; node < ports_of_.size(); ++node) {
    if (topology.is_switch[node]) switches_.try_emplace(node, *this, ports_of_[node], host_bits);
  }
  for (Lane lane = 0; lane < kDataLanes; ++lane)
    lane_costs_[lane] = uint64_t{16} * kMaxLaneWeight / settings.lane_weights[lane];
  if (settings.uses_longest_round_trip) longest_round_trip_ = FindLongestRoundTrip(topology);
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

std::vector<Port*> Network::PathOf(Node from, Node to, uint32_t entropy) {
  std::vector<Port*> path;
  for (const uint32_t link : routes.Path(from, to, entropy)) {
    Port& end = ports_[2 * size_t{link}];
    from = path.emplace_back(end.node() == from ? &end : &end.peer())->peer().node();
  }
  return path;
}

Picos Network::RoundTripOfPath(Node from, Node to, uint32_t entropy) {
  const uint32_t bytes = settings.mtu + settings.framing.packet_bytes + settings.framing.ack_bytes;
  Picos time{};
  for (const Port* port : PathOf(from, to, entropy))
    time += 2 * port->link().delay + TimeToSend(bytes, static_cast<double>(port->link().bits));
  return time;
}

// From the host that is farthest from some host. That is exact for trees and the usual Clos
// fabrics.
Picos Network::FindLongestRoundTrip(const Topology& topology) {
  std::vector<Node> hosts;
  for (Node node = 0; node < nodes(); ++node) {
    if (!topology.is_switch[node] && !ports_of_[node].empty()) hosts.push_back(node);
  }
  if (hosts.empty()) return {};
  const auto farthest = [&](Node to) {
    return std::ranges::max(hosts, {}, [&](Node from) { return RoundTripOfPath(from, to, 0); });
  };
  const Node end = farthest(hosts.front());
  return RoundTripOfPath(farthest(end), end, 0);
}

Picos Network::RoundTrip(Node from, Node to, uint32_t entropy) {
  constexpr Picos kShortest = std::chrono::microseconds(1);
  return std::max(
      {RoundTripOfPath(from, to, entropy), longest_round_trip_.value_or(Picos{}), kShortest});
}

uint64_t Network::EndSample() {
  uint64_t longest = 0;
  for (auto& [node, one] : switches_) longest = std::max(longest, one.EndSample());
  return longest;
}

uint64_t Network::CountBytesInFabric() const {
  uint64_t bytes = 0;
  for (const Port& port : ports_) bytes += port.CountBytesOnWire();
  for (const auto& [node, one] : switches_) bytes += one.CountBytes();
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
