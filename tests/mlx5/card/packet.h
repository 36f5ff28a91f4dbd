// What crosses the model's wire. One packet stands for a burst of real ones, and has only fields
// that real ones carry. An RC or UC packet therefore does not name the QP that sent it.
#pragma once

#include <vector>

#include "tests/mlx5/card/card.h"

namespace freeflow::model {

inline constexpr uint32_t kBurstBytes = 32 * 1024;
inline constexpr uint32_t kPsnMask = 0xffffff;

struct Endpoint {
  uint64_t link_address = 0;
  Gid gid{};

  bool operator==(const Endpoint&) const = default;
};

struct Header {
  enum class Kind : uint8_t { kRequest, kAck, kNak, kRnrNak };

  Kind kind = Kind::kRequest;
  uint8_t qp_type = 0;
  uint8_t opcode = 0;  // MLX5_OPCODE_*
  uint8_t code = 0;    // a NAK's syndrome, or an RNR NAK's timer
  bool global = false;
  bool solicited = false;
  uint16_t pkey = 0;
  Endpoint from;
  Endpoint to;
  uint32_t to_qpn = 0;
  uint32_t psn = 0;
  uint32_t offset = 0;  // of this burst in its message
  uint32_t message_bytes = 0;
  uint32_t immediate = 0;  // in network order; or the key to invalidate
  uint32_t rkey = 0;
  uint64_t address = 0;
  uint64_t swap_or_add = 0;
  uint64_t compare = 0;
  // Of a datagram.
  uint32_t from_qpn = 0;
  uint32_t qkey = 0;

  uint32_t burst_bytes() const { return std::min(kBurstBytes, message_bytes - offset); }
  bool is_last() const { return message_bytes - offset <= kBurstBytes; }
};

struct Packet {
  Header header;
  std::vector<std::byte> payload;
};

}  // namespace freeflow::model
