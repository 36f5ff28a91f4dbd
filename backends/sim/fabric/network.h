// A simulated RoCE v2 fabric: its clock, links and switches. sim_nic.h attaches NICs to it.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "backends/sim/fabric/random.h"
#include "backends/sim/fabric/routes.h"
#include "backends/sim/fabric/settings.h"
#include "backends/sim/fabric/switch.h"

namespace freeflow::roce {

enum class DropCause : uint8_t { kBufferFull, kLoss, kLinkDown, kNoRoute };

// Bytes are those on the wire, and leave out PFC's. What was sent has been delivered, has been
// dropped, or is in the fabric.
struct FabricCounters {
  uint64_t sent_bytes = 0;
  uint64_t delivered_bytes = 0;
  uint64_t dropped_bytes = 0;
  uint64_t data_packets = 0;  // delivered
  uint64_t resent_packets = 0;
  uint64_t timeouts = 0;
  uint64_t marks = 0;
  uint64_t pauses = 0;
  std::array<uint64_t, 4> drops{};  // packets, by DropCause
};

// The hosts' TCP stacks.
class IpStacks {
 public:
  // The packet stays the caller's.
  virtual void OnReceived(Packet& packet) = 0;
  virtual void OnSent(Node host) = 0;

 protected:
  ~IpStacks() = default;
};

class Network {
 public:
  Network(const Topology& topology, const Settings& settings, uint32_t seed);

  size_t nodes() const { return ports_of_.size(); }
  std::span<Port* const> PortsOf(Node node) const { return ports_of_[node]; }
  const std::deque<Port>& ports() const { return ports_; }

  // What is on the link is lost. Routes follow after Settings::reroute_delay.
  void SetLinkUp(uint32_t link, bool up);
  void SetLoss(uint32_t link, double loss);

  // The ports by which ECMP sends it. Empty if there is no path, or no need for one.
  std::vector<Port*> PathOf(Node from, Node to, uint32_t entropy);
  // Of a full packet and its ACK, with no queue, as congestion control is to assume it.
  Picos RoundTrip(Node from, Node to, uint32_t entropy);
  // Of a data packet, in its lane's turns.
  uint64_t CostOf(const Packet& packet) const {
    return packet.wire_bytes * lane_costs_[packet.lane];
  }

  // The port is a switch's.
  const Switch::Backlog& BacklogOf(const Port& port) const {
    return switches_.at(port.node()).BacklogOf(port);
  }
  // Returns the longest queue of any switch's port since the last call.
  uint64_t EndSample();
  // By walking every queue and wire.
  uint64_t CountBytesInFabric() const;

  void Drop(Packet& packet, DropCause cause);

  const Settings settings;
  const uint32_t seed;
  Clock clock;
  Routes routes;
  PacketPool packets;
  FabricCounters counters;
  Random marks{seed, Random::Use::kMarks};
  Random loss{seed, Random::Use::kLoss};
  Random paths{seed, Random::Use::kPaths};
  IpStacks* ip = nullptr;
  // The port has been told to pause, or to resume.
  std::function<void(const Port&, bool pause)> on_pfc;

 private:
  struct Reroute {
    Picos at;
    uint32_t link;
    bool up;
  };

  void RunReroutes();
  Picos RoundTripOfPath(Node from, Node to, uint32_t entropy);
  Picos FindLongestRoundTrip(const Topology& topology);

  std::deque<Port> ports_;  // two for each link
  std::vector<std::vector<Port*>> ports_of_;
  std::map<Node, Switch> switches_;
  std::array<uint64_t, kDataLanes> lane_costs_{};
  std::optional<Picos> longest_round_trip_;
  std::deque<Reroute> reroutes_;
  Alarm reroute_{clock, [this] { RunReroutes(); }};
};

}  // namespace freeflow::roce
