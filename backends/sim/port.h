// One end of a link: it sends a frame at a time, and heeds its peer's PFC.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>

#include "backends/sim/packet.h"

namespace freeflow::roce {

class Network;
class Port;

// A switch or a NIC.
class Device {
 public:
  // The packet is the device's now.
  virtual void Receive(Packet& packet, Port& port) = 0;
  // The port is free.
  virtual void Serve(Port& port) = 0;
  virtual void OnLinkChanged(Port& port) = 0;

 protected:
  ~Device() = default;
};

// Shares a port among the data lanes. Each gets 16 times the bytes of the one below, as a step of
// priority does in the router.
class LaneTurns {
 public:
  // `lanes` has a bit for each that may send, and at least one.
  Lane Pick(uint8_t lanes);
  void Charge(Lane lane, uint32_t bytes) {
    serving_ = std::max(serving_, clocks_[lane]);
    clocks_[lane] = serving_ + (uint64_t{bytes} << 4 * (kDataLanes - 1 - lane));
  }

 private:
  uint64_t serving_ = 0;
  std::array<uint64_t, kDataLanes> clocks_{};
};

class Port {
 public:
  struct Counters {
    uint64_t sent_bytes = 0;
    uint64_t pauses = 0;  // that it has been sent
    Picos busy{};
    Picos paused{};  // in any lane
  };

  Port(Network& network, Node node, uint32_t number, const Link& link);

  Node node() const { return node_; }
  uint32_t number() const { return number_; }
  const Link& link() const { return link_; }
  Port& peer() const { return *peer_; }
  bool up() const { return up_; }
  bool IsFree() const;
  Picos free_at() const { return free_at_; }
  uint8_t open_lanes() const { return ~paused_lanes_; }
  Counters counters() const;
  uint64_t sent_bytes() const { return counters_.sent_bytes; }
  uint64_t CountBytesOnWire() const;

  void Connect(Port& peer) { peer_ = &peer; }
  void Attach(Device* device) { device_ = device; }
  void SetUp(bool up);
  // Once both ends know.
  void TellDevice() {
    if (device_ != nullptr) device_->OnLinkChanged(*this);
  }
  void SetLoss(double loss) { link_.loss = loss; }

  // Has the device served when the port is free, and never before this returns.
  void AskForTurn() { turn_.Set(free_at_); }
  // After the frame that is being sent, if there is one. One for its own node comes straight back.
  void Transmit(Packet& packet);
  void TellPeer(Packet::Kind pause_or_resume, Lane lane);

 private:
  // Only its first packet has an event.
  struct Wire {
    Wire(Clock& clock, Port& end);
    void Carry(Packet& packet, Picos until);

    PacketQueue packets;
    Alarm arrival;
  };

  void Arrive(Packet& packet);
  void SetPaused(uint8_t lanes);

  Network& network_;
  Device* device_ = nullptr;
  Port* peer_ = nullptr;
  Node node_;
  uint32_t number_;
  Link link_;
  bool up_ = true;
  uint8_t paused_lanes_ = 0;
  Picos free_at_{};
  Picos paused_since_{};
  Counters counters_;
  Alarm turn_;
  Wire incoming_;
  std::unique_ptr<Wire> loop_;
};

}  // namespace freeflow::roce
