// What two soft NICs write to the stream between them: frames, each followed by its payload.
//
// A request carries one slice of a message, and each gets a reply, in order. Consecutive successes
// of one QP share a reply. A responder never holds a request: one that it cannot take is refused,
// as are those behind it, and the requester goes back to it. So no QP waits for another.
//
// What is sent again passes no rate limit. So after a refusal, a probe with no payload asks whether
// the responder would take the slice now, and the requester then speeds up slowly.
//
// Slices are numbered per connection. On a new stream the requester starts again from the first
// that has no reply, and the responder only acknowledges those that it has carried out.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "backends/soft/transfer.h"

namespace freeflow::soft {

inline constexpr uint32_t kWireSliceBytes = 64 * 1024;
static_assert(nic::kChunkBytes % kWireSliceBytes == 0);
// The cost of all requests that may be without a reply on one stream. It bounds the replies too.
inline constexpr uint32_t kWindowBytes = 4 << 20;
// The responder keeps so many results of atomics, to repeat them.
inline constexpr uint32_t kMaxAtomicsAway = 64;

struct Frame {
  enum class Kind : uint8_t {
    kRequest = 1,
    kReply,
    kReceivePosted,
    kDatagram,
    kProbe,
    kProbeReply
  };

  Kind kind;
  uint8_t code;    // a request's Opcode; a reply's Answer
  uint8_t detail;  // a request's send_flag; a refusal's RNR timer
  QpType type;
  uint32_t payload_bytes;
  uint32_t settled;  // the cost of all requests that the sender has read from this stream
  PhysicalQpn to;
  PhysicalQpn from;
  // A reply repeats these three from its request, or from the last of them.
  uint32_t psn;
  uint32_t attempt;  // advances when the requester goes back
  uint32_t sequence;

  // Of a request.
  uint32_t length;
  uint32_t offset;
  uint32_t immediate;
  PhysicalKey rkey;
  uint64_t remote_address;
  uint64_t compare_or_add;
  uint64_t swap;
};
static_assert(sizeof(Frame) == 72 && std::endian::native == std::endian::little);

inline Slice WireSliceAt(uint32_t length, uint32_t offset) {
  return {offset, std::min(length - offset, kWireSliceBytes)};
}

// A READ costs what its reply will.
inline uint32_t CostOf(Slice slice) { return sizeof(Frame) + slice.length; }

}  // namespace freeflow::soft
