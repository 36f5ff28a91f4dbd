#include "backends/sim/switch.h"

#include <algorithm>

#include "backends/sim/network.h"

namespace freeflow::roce {
namespace {

constexpr uint8_t kControlBit = 1 << kControlLane;
// So that a pause does not end with the very next packet.
constexpr uint64_t kResumeGapBytes = 2 * kLargestFrameBytes;

// For what comes while a pause waits for a frame, crosses the link, and waits for another.
uint64_t HeadroomFor(const Link& link) {
  return static_cast<uint64_t>(3 * SecondsIn(link.delay) * static_cast<double>(link.bits) / 8) +
         4 * kLargestFrameBytes;
}

}  // namespace

Switch::Switch(Network& network, std::span<Port* const> ports)
    : network_(network), free_bytes_(network.settings.buffer_bytes) {
  for (Port* port : ports) {
    interfaces_.push_back({port});
    port->Attach(this);
  }
}

uint64_t Switch::TakeLongestQueue() {
  uint64_t longest_now = 0;
  for (const Interface& exit : interfaces_)
    longest_now = std::max(longest_now, std::ranges::max(exit.queued_bytes));
  return std::max(std::exchange(longest_queue_, longest_now), longest_now);
}

uint64_t Switch::CountBytes() const {
  uint64_t bytes = 0;
  for (const Interface& exit : interfaces_) {
    for (const PacketQueue& queue : exit.queues) bytes += queue.CountBytes();
  }
  return bytes;
}

uint64_t Switch::PauseThreshold() const {
  return static_cast<uint64_t>(network_.settings.pause_share * static_cast<double>(free_bytes_));
}

bool Switch::Admit(const Packet& packet, const Interface& exit) {
  const uint32_t bytes = packet.wire_bytes;
  Interface& entry = interfaces_[packet.entry_port];
  Account& account = entry.accounts[packet.lane];
  const bool pfc = network_.settings.pfc;
  if (pfc ? account.headroom_bytes == 0 && account.shared_bytes + bytes <= PauseThreshold()
          : exit.queued_bytes[packet.lane] + bytes <= free_bytes_) {
    account.shared_bytes += bytes;
    free_bytes_ -= bytes;
    return true;
  }
  if (!pfc || account.headroom_bytes + bytes > HeadroomFor(entry.port->link())) return false;
  account.headroom_bytes += bytes;
  if (!std::exchange(account.paused, true)) entry.port->TellPeer(Packet::Kind::kPause, packet.lane);
  return true;
}

void Switch::Release(const Packet& packet) {
  Interface& entry = interfaces_[packet.entry_port];
  Account& account = entry.accounts[packet.lane];
  const uint64_t of_headroom = std::min<uint64_t>(account.headroom_bytes, packet.wire_bytes);
  account.headroom_bytes -= of_headroom;
  account.shared_bytes -= packet.wire_bytes - of_headroom;
  free_bytes_ += packet.wire_bytes - of_headroom;
  if (!account.paused || account.headroom_bytes != 0 ||
      (account.shared_bytes != 0 && account.shared_bytes + kResumeGapBytes > PauseThreshold()))
    return;
  account.paused = false;
  entry.port->TellPeer(Packet::Kind::kResume, packet.lane);
}

void Switch::Mark(Packet& packet, const Interface& exit) {
  const Settings& settings = network_.settings;
  const uint64_t queued = exit.queued_bytes[packet.lane];
  const uint64_t bits = exit.port->link().bits;
  if (packet.records_hops)
    packet.hops.push_back({network_.clock.now(), exit.port->sent_bytes(), queued, bits});
  if (queued == 0 || !packet.markable || packet.marked) return;
  const double excess = static_cast<double>(queued) * kReferenceBits / static_cast<double>(bits) -
                        static_cast<double>(settings.ecn_min_bytes);
  const auto range = static_cast<double>(settings.ecn_max_bytes - settings.ecn_min_bytes);
  packet.marked = excess > range || (excess > 0 && network_.marks.Fraction() * range <
                                                       settings.ecn_probability * excess);
  network_.counters.marks += packet.marked;
}

void Switch::Receive(Packet& packet, Port& port) {
  const std::optional<uint32_t> next =
      network_.routes.NextPort(port.node(), packet.to, packet.entropy);
  if (!next) return network_.Drop(packet, DropCause::kNoRoute);
  Interface& exit = interfaces_[*next];
  packet.entry_port = port.number();
  if (packet.lane != kControlLane) {
    if (!Admit(packet, exit)) return network_.Drop(packet, DropCause::kBufferFull);
    longest_queue_ = std::max(longest_queue_, exit.queued_bytes[packet.lane] += packet.wire_bytes);
  }
  exit.queues[packet.lane].Push(packet);
  exit.busy_lanes |= 1 << packet.lane;
  exit.port->IsFree() ? Serve(*exit.port) : exit.port->AskForTurn();
}

void Switch::Serve(Port& port) {
  Interface& exit = interfaces_[port.number()];
  const uint8_t lanes = exit.busy_lanes & port.open_lanes();
  if (lanes == 0) return;
  const Lane lane = (lanes & kControlBit) != 0 ? kControlLane : exit.turns.Pick(lanes);
  Packet& packet = exit.queues[lane].Pop();
  if (exit.queues[lane].empty()) exit.busy_lanes &= ~(1 << lane);
  if (lane != kControlLane) {
    exit.turns.Charge(lane, packet.wire_bytes);
    exit.queued_bytes[lane] -= packet.wire_bytes;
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
