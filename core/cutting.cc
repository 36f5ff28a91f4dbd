#include "core/cutting.h"

#include <algorithm>

namespace freeflow {
namespace {

// Makes the request one of its own for that part of the message.
void Narrow(nic::SendRequest& request, uint32_t offset, uint32_t length, nic::Segment* segments) {
  const nic::Segment* whole = request.segments;
  request.remote_address += offset;
  request.length = length;
  request.segments = segments;
  request.segment_count = 0;
  for (; length != 0; ++whole) {
    const uint32_t skipped = std::min(offset, whole->length);
    const uint32_t taken = std::min(length, whole->length - skipped);
    if (taken != 0)
      segments[request.segment_count++] = {whole->address + skipped, taken, whole->key};
    offset -= skipped;
    length -= taken;
  }
}

}  // namespace

bool CanCut(const ShardState& shard, const QueuePair& qp, const nic::SendRequest& request) {
  if (qp.creation.type != QpType::kRc) return false;
  if (shard.nic.capabilities().takes_pieces) return true;
  // An address that wraps round must fail as a whole.
  return (request.opcode == Opcode::kWrite || request.opcode == Opcode::kRead) &&
         request.remote_address + request.length > request.remote_address;
}

void BeginCut(SendQueue& send, const nic::SendRequest& request) {
  if (!send.cut) send.cut = std::make_unique<Cut>();
  Cut& cut = *send.cut;
  std::copy_n(request.segments, request.segment_count, cut.segments.begin());
  cut.request = request;
  cut.request.segments = cut.segments.data();
  cut.posted_bytes = 0;
  send.cutting = true;
}

Work TakePiece(ShardState& shard, SendQueue& send, const Work& allowance) {
  Cut& cut = *send.cut;
  const uint32_t offset = cut.posted_bytes;
  const auto length =
      static_cast<uint32_t>(std::min<uint64_t>(cut.request.length - offset, PieceBytes(allowance)));
  nic::SendRequest& piece = shard.send_batch[0] = cut.request;
  if (shard.nic.capabilities().takes_pieces) {
    piece.flags |= nic::kPieceFlag;
    piece.piece_begin = offset;
    piece.piece_end = offset + length;
  } else {
    Narrow(piece, offset, length, shard.send_segments.data());
  }
  cut.request.flags &= ~send_flag::kFence;
  cut.posted_bytes += length;
  send.cutting = cut.posted_bytes != cut.request.length;
  return {length, offset == 0 ? 1U : 0U};
}

}  // namespace freeflow
