// Stock ns-3 IPv4 and TCP on the fabric's hosts. Their segments share the NICs' ports and the
// switches with RoCE. ns-3's usual queueing discipline, FQ-CoDel, holds what waits for a port.
#pragma once

#include <functional>
#include <memory>

#include "backends/sim/fabric/network.h"

namespace freeflow::roce {

// Preamble and gap, Ethernet and its checksum.
inline constexpr uint32_t kEthernetBytes = 38;
inline constexpr uint32_t kTcpIpHeaderBytes = 40;

struct TcpVariant {
  std::string_view name;
  const char* ns3_type;
};
inline constexpr auto kTcpVariants = std::to_array<TcpVariant>(
    {{"cubic", "ns3::TcpCubic"}, {"reno", "ns3::TcpLinuxReno"}, {"dctcp", "ns3::TcpDctcp"}});

struct TcpSettings {
  std::string_view congestion_control = kTcpVariants.front().name;
  uint32_t mss = 1460;
  uint32_t buffer_bytes = 1 << 20;  // of each socket, in each direction
  Picos min_rto = std::chrono::milliseconds(5);
};

// One direction of a connection. Destroying it closes the connection, or cuts it if bytes are left.
class TcpStream {
 public:
  // Neither may destroy the stream.
  struct Listener {
    std::function<void(uint32_t bytes)> received;
    std::function<void()> failed;
  };

  virtual ~TcpStream() = default;
  virtual void Write(uint64_t bytes) = 0;
};

// It outlives its streams, and the network outlives it.
class TcpStacks {
 public:
  static std::unique_ptr<TcpStacks> Make(Network& network, const TcpSettings& settings);

  virtual ~TcpStacks() = default;
  // The hosts differ, and both have NICs. Null if either has no TCP port left.
  virtual std::unique_ptr<TcpStream> Open(Node from, Node to, Lane lane,
                                          TcpStream::Listener listener) = 0;
};

}  // namespace freeflow::roce
