// The 40 bytes that come before a datagram in its receive buffer. On RoCE v2 they hold the packet's
// IP header, from which ibv_init_ah_from_wc() learns whom to answer.
#pragma once

#include <array>
#include <cstdint>

#include "core/types/ids.h"

namespace freeflow {

struct Route {
  Gid source;
  Gid destination;
  uint32_t flow_label;
  uint8_t hop_limit;
  uint8_t traffic_class;
  uint16_t reserved;
};

using Grh = std::array<uint8_t, 40>;

// An IPv6 header, or 20 zeros and an IPv4 header, as the destination has it.
Grh MakeGrh(const Route& route, uint32_t payload_bytes, bool with_immediate);

}  // namespace freeflow
