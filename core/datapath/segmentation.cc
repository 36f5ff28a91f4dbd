#include "core/datapath/segmentation.h"

#include <algorithm>

namespace freeflow {
namespace {

// Makes the request one of its own for that part of the message.
void Narrow(nic::SendRequest& request, uint32_t offset, uint32_t length, nic::Sge* sges) {
  const nic::Sge* whole = request.sges;
  request.remote_address += offset;
  request.length = length;
  request.sges = sges;
  request.sge_count = 0;
  for (; length != 0; ++whole) {
    const uint32_t skipped = std::min(offset, whole->length);
    const uint32_t taken = std::min(length, whole->length - skipped);
    if (taken != 0) sges[request.sge_count++] = {whole->address + skipped, taken, whole->key};
    offset -= skipped;
    length -= taken;
  }
}

}  // namespace

bool CanSegment(const nic::Capabilities& nic, const QueuePair& qp,
                const nic::SendRequest& request) {
  if (qp.creation.type != QpType::kRc) return false;
  if (nic.takes_chunks) return true;
  // An address that wraps round must fail as a whole.
  return (request.opcode == Opcode::kWrite || request.opcode == Opcode::kRead) &&
         request.remote_address + request.length > request.remote_address;
}

void BeginSegmentation(SendQueue& send, const nic::SendRequest& request) {
  if (!send.segmented) send.segmented = std::make_unique<SegmentedMessage>();
  SegmentedMessage& segmented = *send.segmented;
  std::copy_n(request.sges, request.sge_count, segmented.sges.begin());
  segmented.request = request;
  segmented.request.sges = segmented.sges.data();
  segmented.posted_bytes = 0;
  send.segmenting = true;
}

Work TakeChunk(const nic::Capabilities& nic, SendQueue& send, uint64_t chunk_bytes,
               nic::SendRequest& chunk, nic::Sge* sges) {
  SegmentedMessage& segmented = *send.segmented;
  const uint32_t offset = segmented.posted_bytes;
  const auto length =
      static_cast<uint32_t>(std::min<uint64_t>(segmented.request.length - offset, chunk_bytes));
  chunk = segmented.request;
  if (nic.takes_chunks) {
    chunk.flags |= nic::kChunkFlag;
    chunk.chunk_begin = offset;
    chunk.chunk_end = offset + length;
  } else {
    Narrow(chunk, offset, length, sges);
  }
  segmented.request.flags &= ~send_flag::kFence;
  segmented.posted_bytes += length;
  send.segmenting = segmented.posted_bytes != segmented.request.length;
  return {length, offset == 0 ? 1U : 0U};
}

}  // namespace freeflow
