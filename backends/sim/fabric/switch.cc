#include "backends/sim/fabric/switch.h"

#include <algorithm>

#include "backends/sim/fabric/network.h"
#include "backends/sim/schemes/scale.h"

namespace freeflow::roce {
namespace {

constexpr Lanes kControlBit = 1 << kControlLane;
constexpr uint32_t kMostHeaderBytes = 128;

double PauseShareOf(const Port& port, const Settings& settings, uint64_t host_bits) {
  const auto own = settings.port_pause_shares.find({port.node(), port.peer().node()});
  if (own != settings.port_pause_shares.end()) return own->second;
  const double faster = static_cast<double>(port.link().bits) / static_cast<double>(host_bits);
  return std::min(settings.pause_share * (settings.scales_pause_share ? std::max(faster, 1.0) : 1),
                  1.0);
}

}  // namespace

uint64_t HeadroomFor(const Link& link) {
  return static_cast<uint64_t>(3 * SecondsIn(link.delay) * static_cast<double>(link.bits) / 8);
}

Switch::Switch(Network& network, std::span<Port* const> ports, uint64_t host_bits)
    : network_(network),
      free_bytes_(network.settings.buffer_bytes),
      frame_bytes_(std::max<uint32_t>(network.settings.mtu, nic::kMaxDatagramBytes) +
                   kMostHeaderBytes),
      balancer_(network.settings, network.paths) {
  interfaces_.reserve(ports.size());
  for (Port* port : ports) {
    interfaces_.push_back({port, PauseShareOf(*port, network.settings, host_bits)});
    port->Attach(this);
    if (network.settings.headroom_in_buffer && network.settings.pfc)
      free_bytes_ -= std::min(free_bytes_, HeadroomFor(port->link()));
  }
}

uint64_t Switch::EndSample() {
  uint64_t longest = 0;
  for (Interface& exit : interfaces_)
    longest = std::max(longest, std::exchange(exit.backlog.longest_bytes, exit.backlog.bytes));
  return longest;
}

uint64_t Switch::CountBytes() const {
  uint64_t bytes = 0;
  for (const Interface& exit : interfaces_) {
    for (const Queue& queue : exit.queues) bytes += queue.packets.CountBytes();
  }
  return bytes;
}

uint64_t Switch::PauseThreshold(const Interface& entry) const {
  return static_cast<uint64_t>(entry.pause_share * static_cast<double>(free_bytes_));
}

bool Switch::IsLossless(const Packet& packet) const {
  return network_.settings.pfc && packet.kind != Packet::Kind::kIp;
}

bool Switch::Admit(const Packet& packet, const Interface& exit) {
  const uint32_t bytes = packet.wire_bytes;
  if (!IsLossless(packet)) {
    if (exit.queues[packet.lane].bytes + bytes > free_bytes_) return false;
    free_bytes_ -= bytes;
    return true;
  }
  Interface& entry = interfaces_[packet.entry_port];
  Account& account = entry.accounts[packet.lane];
  if (account.headroom_bytes == 0 && account.shared_bytes + bytes <= PauseThreshold(entry)) {
    account.shared_bytes += bytes;
    free_bytes_ -= bytes;
    return true;
  }
  // A pause waits for one frame, and the peer finishes another.
  if (account.headroom_bytes + bytes > HeadroomFor(entry.port->link()) + 4 * frame_bytes_)
    return false;
  account.headroom_bytes += bytes;
  if (!std::exchange(account.paused, true)) entry.port->TellPeer(Packet::Kind::kPause, packet.lane);
  return true;
}

void Switch::Release(const Packet& packet) {
  if (!IsLossless(packet)) return static_cast<void>(free_bytes_ += packet.wire_bytes);
  Interface& entry = interfaces_[packet.entry_port];
  Account& account = entry.accounts[packet.lane];
  const uint64_t of_headroom = std::min<uint64_t>(account.headroom_bytes, packet.wire_bytes);
  account.headroom_bytes -= of_headroom;
  account.shared_bytes -= packet.wire_bytes - of_headroom;
  free_bytes_ += packet.wire_bytes - of_headroom;
  if (!account.paused || account.headroom_bytes != 0) return;
  // So that a pause does not end with the very next packet.
  const uint64_t gap = network_.settings.resume_gap_bytes.value_or(2 * frame_bytes_);
  if (account.shared_bytes != 0 && account.shared_bytes + gap > PauseThreshold(entry)) return;
  account.paused = false;
  entry.port->TellPeer(Packet::Kind::kResume, packet.lane);
}

void Switch::Mark(Packet& packet, const Interface& exit) {
  const Settings& settings = network_.settings;
  const uint64_t queued = exit.queues[packet.lane].bytes;
  const Port& port = *exit.port;
  if (packet.records_hops)
    packet.hops.push_back({network_.clock.now(), port.sent_bytes(), port.link().bits,
                           static_cast<uint32_t>(queued), port.id()});
  if (queued == 0 || !packet.markable || packet.marked) return;
  const double excess =
      static_cast<double>(queued) / congestion::ScaledTo(static_cast<double>(port.link().bits), 1) -
      static_cast<double>(settings.ecn_min_bytes);
  const auto range = static_cast<double>(settings.ecn_max_bytes - settings.ecn_min_bytes);
  packet.marked = excess > range || (excess > 0 && network_.marks.Fraction() * range <
                                                       settings.ecn_probability * excess);
  network_.counters.marks += packet.marked;
}

Switch::Interface* Switch::Route(const Packet& packet, Node node) {
  const std::span<const uint32_t> ports = network_.routes.PortsTowards(node, packet.to);
  if (ports.size() < 2) return ports.empty() ? nullptr : &interfaces_[ports.front()];
  if (!balancer_.Takes(packet)) return &interfaces_[Routes::Hash(ports, node, packet.entropy)];
  return &interfaces_[balancer_.Pick(ports, packet, network_.clock.now(), [this](uint32_t port) {
    return interfaces_[port].backlog.bytes + !interfaces_[port].port->IsFree();
  })];
}

void Switch::Receive(Packet& packet, Port& port) {
  Interface* exit = Route(packet, port.node());
  if (exit == nullptr) return network_.Drop(packet, DropCause::kNoRoute);
  packet.entry_port = port.number();
  Queue& queue = exit->queues[packet.lane];
  if (packet.lane != kControlLane) {
    if (!Admit(packet, *exit)) return network_.Drop(packet, DropCause::kBufferFull);
    queue.bytes += packet.wire_bytes;
    Backlog& backlog = exit->backlog;
    backlog.longest_bytes = std::max(backlog.longest_bytes, backlog.bytes += packet.wire_bytes);
  }
  queue.packets.Push(packet);
  exit->busy_lanes |= 1 << packet.lane;
  exit->port->IsFree() ? Serve(*exit->port) : exit->port->AskForTurn();
}

void Switch::Serve(Port& port) {
  Interface& exit = interfaces_[port.number()];
  const Lanes lanes = exit.busy_lanes & port.open_lanes();
  if (lanes == 0) return;
  const Lane lane = (lanes & kControlBit) != 0 ? kControlLane : exit.turns.Pick(lanes);
  Queue& queue = exit.queues[lane];
  Packet& packet = queue.packets.Pop();
  if (queue.packets.empty()) exit.busy_lanes &= ~(1 << lane);
  if (lane != kControlLane) {
    exit.turns.Charge(lane, network_.CostOf(packet));
    queue.bytes -= packet.wire_bytes;
    exit.backlog.bytes -= packet.wire_bytes;
    Mark(packet, exit);
    Release(packet);
  }
  port.Transmit(packet);
  if ((exit.busy_lanes & port.open_lanes()) != 0) port.AskForTurn();
}

void Switch::OnLinkChanged(Port& port) {
  for (Lane lane = 0; lane < kDataLanes && port.up(); ++lane) {
    if (interfaces_[port.number()].accounts[lane].paused) port.TellPeer(Packet::Kind::kPause, lane);
  }
}

}  // namespace freeflow::roce
