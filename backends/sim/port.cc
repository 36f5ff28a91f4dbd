#include "backends/sim/port.h"

#include <algorithm>
#include <bit>

#include "backends/sim/network.h"

namespace freeflow::roce {

Lane LaneTurns::Pick(uint8_t lanes) {
  auto best = static_cast<Lane>(std::countr_zero(lanes));
  for (Lane lane = best + 1; lane < kDataLanes; ++lane) {
    if ((lanes >> lane & 1) != 0 && clocks_[lane] <= std::max(clocks_[best], serving_)) best = lane;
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
  packets.Push(packet);
  arrival.Set(until);
}

Port::Port(Network& network, Node node, uint32_t number, const Link& link)
    : network_(network),
      node_(node),
      number_(number),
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
  return incoming_.packets.CountBytes() + (loop_ ? loop_->packets.CountBytes() : 0);
}

void Port::SetUp(bool up) {
  if (std::exchange(up_, up) == up) return;
  while (!incoming_.packets.empty()) network_.Drop(incoming_.packets.Pop(), DropCause::kLinkDown);
  incoming_.arrival.Unset();
  SetPaused(0);
}

void Port::Transmit(Packet& packet) {
  const Picos time = TimeToSend(packet.wire_bytes, static_cast<double>(link_.bits));
  free_at_ = std::max(free_at_, network_.clock.now()) + time;
  if (packet.to == node_) {
    if (!loop_) loop_ = std::make_unique<Wire>(network_.clock, *this);
    return loop_->Carry(packet, free_at_);
  }
  if (!up_) return network_.Drop(packet, DropCause::kLinkDown);
  counters_.sent_bytes += packet.wire_bytes;
  counters_.busy += time;
  // A real pause is repeated, so that one lost frame does not matter.
  if (link_.loss != 0 && !packet.IsPfc() && network_.loss.Fraction() < link_.loss)
    return network_.Drop(packet, DropCause::kLoss);
  peer_->incoming_.Carry(packet, free_at_ + link_.delay);
}

void Port::TellPeer(Packet::Kind pause_or_resume, Lane lane) {
  Transmit(network_.packets.Take(
      {.to = peer_->node_, .wire_bytes = kPauseBytes, .kind = pause_or_resume, .lane = lane}));
}

void Port::Arrive(Packet& packet) {
  if (!packet.IsPfc())
    return device_ == nullptr ? network_.Drop(packet, DropCause::kNoRoute)
                              : device_->Receive(packet, *this);
  const bool pause = packet.kind == Packet::Kind::kPause;
  const auto bit = static_cast<uint8_t>(1 << packet.lane);
  counters_.pauses += pause;
  network_.counters.pauses += pause;
  if (network_.on_pfc) network_.on_pfc(*this, pause);
  SetPaused(pause ? paused_lanes_ | bit : paused_lanes_ & ~bit);
  network_.packets.Return(packet);
}

void Port::SetPaused(uint8_t lanes) {
  const Picos now = network_.clock.now();
  if (paused_lanes_ != 0) counters_.paused += now - paused_since_;
  paused_since_ = now;
  if ((std::exchange(paused_lanes_, lanes) & ~lanes) != 0) AskForTurn();
}

}  // namespace freeflow::roce
