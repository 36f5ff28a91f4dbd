#include "backends/sim/fabric/port.h"

#include <algorithm>
#include <bit>

#include "backends/sim/fabric/network.h"

namespace freeflow::roce {

Lane LaneTurns::Pick(Lanes lanes) const {
  auto best = static_cast<Lane>(std::countr_zero(lanes));
  while ((lanes &= lanes - 1) != 0) {
    const auto lane = static_cast<Lane>(std::countr_zero(lanes));
    if (std::max(clocks_[lane], serving_) < clocks_[best]) best = lane;
  }
  return best;
}

Port::Wire::Wire(Clock& clock, Port& end)
    : arrival(clock, [this, &end] {
        Packet& packet = packets.Pop();
        if (!packets.empty()) arrival.Set(packets.front().arrives_at);
        end.Arrive(packet);
      }) {}

void Port::Wire::Carry(Packet& packet, Picos until) {
  packet.arrives_at = until;
  packets.Insert(packet);
  arrival.Set(until);
}

Port::Port(Network& network, Node node, uint32_t number, uint32_t id, const Link& link)
    : network_(network),
      node_(node),
      number_(number),
      id_(id),
      link_(link),
      turn_(network.clock,
            [this] {
              if (!IsFree()) return AskForTurn();
              if (device_ != nullptr) device_->Serve(*this);
            }),
      incoming_(network.clock, *this) {}

bool Port::IsFree() const { return free_at_ <= network_.clock.now(); }

Port::Counters Port::counters() const {
  const Picos now = network_.clock.now();
  Counters counters = counters_;
  counters.busy -= std::max(free_at_ - now, Picos{});
  if (paused_lanes_ != 0) counters.paused += now - paused_since_;
  return counters;
}

uint64_t Port::CountBytesOnWire() const {
  return incoming_.packets.CountBytes() + (shortcut_ ? shortcut_->packets.CountBytes() : 0);
}

void Port::SetUp(bool up) {
  if (std::exchange(up_, up) == up) return;
  while (!incoming_.packets.empty()) network_.Drop(incoming_.packets.Pop(), DropCause::kLinkDown);
  incoming_.arrival.Unset();
  SetPaused(0);
}

Picos Port::TimeFor(const Packet& packet) const {
  return Picos(static_cast<int64_t>(packet.wire_bytes * picos_per_byte_ + 0.999));
}

// Counts the frame. False if it has been dropped.
inline bool Port::Survives(Packet& packet, Picos start, Picos time) {
  if (!up_) {
    network_.Drop(packet, DropCause::kLinkDown);
    return false;
  }
  counters_.sent_bytes += packet.wire_bytes;
  counters_.busy += time;
  if (tap_ != nullptr) tap_->OnFrame(packet, *this, start);
  // A real pause is repeated, so that one lost frame does not matter.
  if (link_.loss == 0 || packet.IsPfc() || network_.loss.Fraction() >= link_.loss) return true;
  network_.Drop(packet, DropCause::kLoss);
  return false;
}

void Port::Transmit(Packet& packet) {
  const Picos time = TimeFor(packet);
  const Picos start = std::max(free_at_ + std::exchange(owed_, {}), network_.clock.now());
  free_at_ = start + time;
  if (packet.to == node_) return Expect(packet, free_at_);
  if (Survives(packet, start, time)) peer_->incoming_.Carry(packet, free_at_ + link_.delay);
}

bool Port::Overtake(Packet& packet, Picos& at) {
  const Picos now = network_.clock.now();
  const Picos time = TimeFor(packet);
  if (free_at_ + owed_ < now) owed_ = now - free_at_;
  const Picos start = at + (free_at_ + owed_ - now);
  owed_ += time;
  at = start + time + link_.delay;
  return Survives(packet, start, time);
}

void Port::Expect(Packet& packet, Picos at) {
  if (!shortcut_) shortcut_ = std::make_unique<Wire>(network_.clock, *this);
  shortcut_->Carry(packet, at);
}

void Port::TellPeer(Packet::Kind pause_or_resume, Lane lane) {
  Transmit(network_.packets.Take({.to = peer_->node_,
                                  .wire_bytes = network_.settings.framing.least_bytes,
                                  .kind = pause_or_resume,
                                  .lane = lane}));
}

void Port::Arrive(Packet& packet) {
  if (!packet.IsPfc())
    return device_ == nullptr ? network_.Drop(packet, DropCause::kNoRoute)
                              : device_->Receive(packet, *this);
  const bool pause = packet.kind == Packet::Kind::kPause;
  const auto bit = static_cast<Lanes>(1 << packet.lane);
  counters_.pauses += pause;
  network_.counters.pauses += pause;
  if (network_.on_pfc) network_.on_pfc(*this, pause);
  SetPaused(pause ? paused_lanes_ | bit : paused_lanes_ & ~bit);
  network_.packets.Return(packet);
}

void Port::SetPaused(Lanes lanes) {
  const Picos now = network_.clock.now();
  if (paused_lanes_ != 0) counters_.paused += now - paused_since_;
  paused_since_ = now;
  if ((std::exchange(paused_lanes_, lanes) & ~lanes) != 0) AskForTurn();
}

}  // namespace freeflow::roce
