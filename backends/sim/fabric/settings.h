// What can be set in the fabric's NICs and switches. docs/simulator-model.md explains each.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string_view>

#include "backends/sim/fabric/topology.h"
#include "backends/sim/schemes/schemes.h"

namespace freeflow::roce {

// The priority queues of a port.
using Lane = uint8_t;
inline constexpr Lane kDataLanes = 8;
inline constexpr Lane kHighLane = 0;  // for containers of that priority
inline constexpr Lane kUsualLane = 3;
inline constexpr Lane kLowLane = 7;
inline constexpr uint32_t kMaxLaneWeight = 4096;

inline constexpr uint32_t kMaxMtu = 9000;

// Sizes on the wire.
struct Framing {
  std::string_view name;
  uint32_t packet_bytes;  // beside the payload
  uint32_t ack_bytes;
  uint32_t least_bytes;  // of a control frame
  bool has_extended_headers;
};

// Preamble and gap (20), Ethernet and its checksum (18), IPv4 (20), UDP (8), BTH (12) and ICRC (4).
// HPCC's simulator has a 14-byte link header, IPv4, UDP and 6 bytes of its own.
inline constexpr std::array kFramings = {Framing{"roce", 82, 86, 84, true},
                                         Framing{"hpcc", 48, 46, 60, false}};

enum class LoadBalancing : uint8_t { kEcmp, kFlowlet, kSpray, kAdaptive };

struct Settings {
  uint32_t mtu = 4096;
  Framing framing = kFramings.front();
  // Without them, a region's memory is never touched.
  bool carries_bytes = false;
  Picos control_delay{};  // of each control request to a NIC
  Picos reroute_delay{};

  uint64_t buffer_bytes = 32'000'000;
  bool headroom_in_buffer = false;
  std::array<uint32_t, kDataLanes> lane_weights = {256, 16, 16, 16, 16, 16, 16, 1};
  bool pfc = true;
  double pause_share = 1.0 / 8;
  bool scales_pause_share = false;  // by how much faster a port is than the hosts' links
  std::map<std::pair<Node, Node>, double> port_pause_shares;  // by switch and peer
  std::optional<uint64_t> resume_gap_bytes;
  uint64_t ecn_min_bytes = 400'000;
  uint64_t ecn_max_bytes = 1'600'000;
  double ecn_probability = 0.2;

  LoadBalancing load_balancing = LoadBalancing::kEcmp;
  Picos flowlet_gap = std::chrono::microseconds(100);
  bool selective_repeat = false;
  Picos reorder_delay{};  // for which a receiver waits before it reports a gap
  bool acks_each_packet = false;
  bool acks_go_first = true;

  const congestion::Scheme* scheme = &congestion::Schemes().front();
  std::vector<double> scheme_values = congestion::DefaultsOf(*scheme);
  uint64_t least_bits = 100'000'000;  // to which it slows a QP
  bool uses_longest_round_trip = false;
};

}  // namespace freeflow::roce
