// A switch that stores and forwards, with one buffer for all its ports.
//
// With PFC, a packet is charged to the port and lane by which it came. When those hold more than a
// share of the free buffer, the switch pauses the sender, and keeps what is still on its way in
// headroom. Without PFC, and for TCP, a queue that is longer than the free buffer drops what comes.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "backends/sim/fabric/balancer.h"
#include "backends/sim/fabric/port.h"

namespace freeflow::roce {

// What is on its way while a pause crosses the link and takes effect.
uint64_t HeadroomFor(const Link& link);

class Switch final : private Device {
 public:
  // Of a port's data lanes together.
  struct Backlog {
    uint64_t bytes = 0;
    uint64_t longest_bytes = 0;
  };

  // `host_bits` is the rate of the hosts' links.
  Switch(Network& network, std::span<Port* const> ports, uint64_t host_bits);

  // The longest is since the last call of EndSample().
  const Backlog& BacklogOf(const Port& port) const { return interfaces_[port.number()].backlog; }
  // Returns the longest of any port.
  uint64_t EndSample();
  uint64_t CountBytes() const;

 private:
  struct Queue {
    PacketQueue packets;
    uint64_t bytes = 0;
  };
  struct Account {
    uint64_t shared_bytes = 0;
    uint64_t headroom_bytes = 0;
    bool paused = false;
  };
  struct Interface {
    Port* port;
    double pause_share;
    Lanes busy_lanes = 0;
    Backlog backlog;
    LaneTurns turns;
    std::array<Queue, kDataLanes + 1> queues;
    std::array<Account, kDataLanes> accounts;  // of what has come in by it
  };

  void Receive(Packet& packet, Port& port) override;
  void Serve(Port& port) override;
  void OnLinkChanged(Port& port) override;

  Interface* Route(const Packet& packet, Node node);
  bool IsLossless(const Packet& packet) const;
  bool Admit(const Packet& packet, const Interface& exit);
  void Release(const Packet& packet);
  void Mark(Packet& packet, const Interface& exit);
  uint64_t PauseThreshold(const Interface& entry) const;

  Network& network_;
  std::vector<Interface> interfaces_;
  uint64_t free_bytes_;
  const uint64_t frame_bytes_;  // the largest
  Balancer balancer_;
};

}  // namespace freeflow::roce
