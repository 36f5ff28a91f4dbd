// What passes between a requester and a responder, within a shard or between two.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "backends/emulated/keys.h"
#include "backends/engine/respond.h"
#include "core/nic/nic.h"

namespace freeflow::soft {

// The most that is copied at once. Larger messages take turns with other QPs' work.
inline constexpr uint32_t kSliceBytes = 256 * 1024;
inline constexpr uint32_t kMaxMessageBytes = 1U << 31;

using engine::Answer;
using engine::Buffer;
using engine::Buffers;
using engine::kMaxSges;
using engine::Slice;

// The part of its message that a request moves.
inline Slice PartOf(const nic::SendRequest& request) {
  if ((request.flags & nic::kChunkFlag) == 0) return {0, request.length};
  return {request.chunk_begin, request.chunk_end - request.chunk_begin};
}

// What follows the first `done` bytes of that part, up to `most`.
inline Slice NextSlice(const nic::SendRequest& request, uint32_t done, uint32_t most) {
  const Slice part = PartOf(request);
  return {part.offset + done, std::min(part.length - done, most)};
}

// Stands in for the buffers of a whole message, of which only one slice is at hand.
class LoneSlice {
 public:
  LoneSlice(std::byte* data, Slice slice)
      : buffers_{{{nullptr, slice.offset, nullptr}, {data, slice.length, nullptr}}} {}
  std::span<const Buffer> list() const {
    return std::span(buffers_).subspan(buffers_[0].length == 0 ? 1 : 0);
  }
  const Buffer* buffers() const { return list().data(); }

 private:
  std::array<Buffer, 2> buffers_;
};

// What a responder knows a sender by.
struct Sender {
  nic::Address address;
  PhysicalQpn qpn{};
  uint32_t psn = 0;
  QpType type{};
};

// Consecutive slices of one QP's sends, on their way to another shard and back. While it is away,
// the responder's thread owns it, and reads or writes the buffers that it names.
struct Parcel {
  struct Item {
    nic::SendRequest request;  // without its segments
    Slice slice;
    uint32_t first_buffer;
  };

  uint32_t home = 0;  // the requester's port
  Sender sender;
  PhysicalQpn responder{};
  std::vector<Item> items;
  std::vector<Buffer> buffers;

  // The result: so many items are done, and `answer` is why the next is not.
  uint32_t done = 0;
  Answer answer = Answer::kDone;
  uint8_t rnr_timer = 0;
};

}  // namespace freeflow::soft
