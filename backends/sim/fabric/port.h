// One end of a link: it sends a frame at a time, and heeds its peer's PFC.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>

#include "backends/sim/fabric/packet.h"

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
  // Only a NIC gets this call. The packet is from its host's TCP stack.
  virtual void SendIp(Packet& /*packet*/) {}

 protected:
  ~Device() = default;
};

// Sees the frames that a port sends.
class Tap {
 public:
  // `at` is when the frame starts to leave. That is not before now, but calls are not in its order.
  virtual void OnFrame(const Packet& packet, const Port& port, Picos at) = 0;

 protected:
  ~Tap() = default;
};

// Shares a port among the data lanes by their weights.
class LaneTurns {
 public:
  // `lanes` has at least one that may send.
  Lane Pick(Lanes lanes) const;
  void Charge(Lane lane, uint64_t cost) {
    serving_ = std::max(serving_, clocks_[lane]);
    clocks_[lane] = serving_ + cost;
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

  Port(Network& network, Node node, uint32_t number, uint32_t id, const Link& link);

  Node node() const { return node_; }
  uint32_t number() const { return number_; }
  uint32_t id() const { return id_; }  // in the whole fabric
  Device& device() const { return *device_; }
  const Link& link() const { return link_; }
  Port& peer() const { return *peer_; }
  bool up() const { return up_; }
  bool IsFree() const;
  Picos free_at() const { return free_at_; }
  Lanes open_lanes() const { return ~paused_lanes_; }
  Counters counters() const;
  uint64_t sent_bytes() const { return counters_.sent_bytes; }
  uint64_t CountBytesOnWire() const;

  void Connect(Port& peer) { peer_ = &peer; }
  void Attach(Device* device) { device_ = device; }
  void SetTap(Tap* tap) { tap_ = tap; }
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

  // For express.h. The first moves `at` on to the packet's arrival at the peer, or drops the packet
  // and returns false. The second has it arrive here then.
  bool Overtake(Packet& packet, Picos& at);
  void Expect(Packet& packet, Picos at);

 private:
  // Only its first packet has an event.
  struct Wire {
    Wire(Clock& clock, Port& end);
    void Carry(Packet& packet, Picos until);

    PacketQueue packets;
    Alarm arrival;
  };

  void Arrive(Packet& packet);
  bool Survives(Packet& packet, Picos start, Picos time);
  Picos TimeFor(const Packet& packet) const;
  void SetPaused(Lanes lanes);

  Network& network_;
  Device* device_ = nullptr;
  Port* peer_ = nullptr;
  Node node_;
  uint32_t number_;
  uint32_t id_;
  Link link_;
  double picos_per_byte_ = 8e12 / static_cast<double>(link_.bits);
  Tap* tap_ = nullptr;
  bool up_ = true;
  Lanes paused_lanes_ = 0;
  Picos free_at_{};
  Picos owed_{};  // to frames that have overtaken, by which the next one is late
  Picos paused_since_{};
  Counters counters_;
  Alarm turn_;
  Wire incoming_;
  std::unique_ptr<Wire> shortcut_;  // for what has not come over the link: loopback and express
};

}  // namespace freeflow::roce
