// A switch that stores and forwards, with one buffer for all its ports.
//
// With PFC, a packet is charged to the port and lane by which it came. When those hold more than a
// share of the free buffer, the switch pauses the sender, and keeps what is still on its way in
// headroom. Without PFC, a queue that is longer than the free buffer drops what comes.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "backends/sim/port.h"

namespace freeflow::roce {

class Switch final : private Device {
 public:
  Switch(Network& network, std::span<Port* const> ports);

  // Of the data in any one queue, since the last call.
  uint64_t TakeLongestQueue();
  uint64_t CountBytes() const;

 private:
  struct Account {
    uint64_t shared_bytes = 0;
    uint64_t headroom_bytes = 0;
    bool paused = false;
  };
  struct Interface {
    Port* port;
    uint8_t busy_lanes = 0;
    std::array<PacketQueue, kDataLanes + 1> queues;
    std::array<uint64_t, kDataLanes> queued_bytes{};
    LaneTurns turns;
    std::array<Account, kDataLanes> accounts;  // of what has come in by it
  };

  void Receive(Packet& packet, Port& port) override;
  void Serve(Port& port) override;
  void OnLinkChanged(Port& port) override;

  bool Admit(const Packet& packet, const Interface& exit);
  void Release(const Packet& packet);
  void Mark(Packet& packet, const Interface& exit);
  uint64_t PauseThreshold() const;

  Network& network_;
  std::vector<Interface> interfaces_;
  uint64_t free_bytes_;
  uint64_t longest_queue_ = 0;
};

}  // namespace freeflow::roce
