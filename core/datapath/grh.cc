#include "core/datapath/grh.h"

#include <algorithm>

namespace freeflow {
namespace {

constexpr uint8_t kUdp = 17;
constexpr uint32_t kIpv4HeaderBytes = 20;

void Put16(uint8_t* at, uint32_t value) {
  at[0] = static_cast<uint8_t>(value >> 8);
  at[1] = static_cast<uint8_t>(value);
}

void WriteIpv4(uint8_t* header, const Route& route, uint32_t udp_bytes) {
  constexpr uint32_t kDoNotFragment = 0x4000;
  header[0] = 0x45;
  header[1] = route.traffic_class;
  Put16(header + 2, kIpv4HeaderBytes + udp_bytes);
  Put16(header + 6, kDoNotFragment);
  header[8] = route.hop_limit;
  header[9] = kUdp;
  std::copy_n(&route.source.bytes[12], 4, header + 12);
  std::copy_n(&route.destination.bytes[12], 4, header + 16);
  uint32_t sum = 0;
  for (uint32_t i = 0; i < kIpv4HeaderBytes; i += 2) sum += header[i] << 8 | header[i + 1];
  sum = (sum & 0xffff) + (sum >> 16);
  Put16(header + 10, ~(sum + (sum >> 16)));
}

void WriteIpv6(uint8_t* header, const Route& route, uint32_t udp_bytes) {
  Put16(header, 0x6000 | route.traffic_class << 4 | (route.flow_label >> 16 & 0xf));
  Put16(header + 2, route.flow_label);
  Put16(header + 4, udp_bytes);
  header[6] = kUdp;
  header[7] = route.hop_limit;
  std::ranges::copy(route.source.bytes, header + 8);
  std::ranges::copy(route.destination.bytes, header + 24);
}

}  // namespace

Grh MakeGrh(const Route& route, uint32_t payload_bytes, bool with_immediate) {
  constexpr uint32_t kFraming = 8 + 12 + 8 + 4;  // UDP, base and datagram headers, and the CRC
  const uint32_t udp_bytes = kFraming + (with_immediate ? 4 : 0) + (payload_bytes + 3) / 4 * 4;
  Grh header{};
  if (route.destination.IsIpv4()) {
    WriteIpv4(&header[header.size() - kIpv4HeaderBytes], route, udp_bytes);
  } else {
    WriteIpv6(header.data(), route, udp_bytes);
  }
  return header;
}

}  // namespace freeflow
