#include "core/datapath/send_window.h"

#include <algorithm>

namespace freeflow {
namespace {

constexpr uint64_t kMebibyte = uint64_t{1} << 20;
// Of a QP on a NIC with no line.
constexpr uint64_t kSoftWindowBytes = 2 * kMebibyte;
// On a line, each QP may have this much, so that the NIC serves all that have work.
constexpr uint64_t kLeastWindowBytes = uint64_t{2} * nic::kChunkBytes;
// A container may have what the line sends in this time, which covers a nap of the router's.
constexpr uint64_t kLineMicroseconds = 160;
constexpr uint32_t kSmallBatches = 4;
constexpr uint64_t kMostBatchBytes = uint64_t{1} << 30;

uint64_t LineBytesPerMicrosecond(const QueuePair& qp) {
  return std::max<uint64_t>(qp.context->nic().capabilities().line_bits / 8'000'000, 1);
}

// What the QP's container has at the NIC beyond its usual amount. Negative if it has less.
int64_t ExcessBytes(const QueuePair& qp) {
  return static_cast<int64_t>(qp.context->container->bytes_in_flight[Raw(qp.context->rail->id)] -
                              kLineMicroseconds * LineBytesPerMicrosecond(qp));
}

}  // namespace

// On a line, whole messages join the last batch when the list is full.
bool SendWindow::HasPlace(const SendQueue& send) const {
  if (send.ring.in_flight() >= send.depth && !send.segmenting) return false;
  if (send.batch_count < SendQueue::kMaxBatches) return true;
  const SendQueue::Batch& last = send.LastBatch();
  return !runtime_.nic_copies() && !send.segmenting && !last.is_chunk && !last.is_bypassed &&
         last.bytes < kMostBatchBytes;
}

// On a long path, a batch is under way without waiting in any queue. So until the first completion
// after a pause, the container may post at the line's pace, for twice the least delay at most.
Time SendWindow::OpensAt(const QueuePair& qp) const {
  const SendQueue& send = qp.send;
  if (is_unbounded_ ||
      send.bytes_in_flight < (runtime_.nic_copies() ? kSoftWindowBytes : kLeastWindowBytes))
    return Time::min();
  if (runtime_.nic_copies()) return kNever;
  const int64_t excess = ExcessBytes(qp);
  if (excess < 0) return Time::min();
  if (send.path_bytes) return send.bytes_in_flight < *send.path_bytes ? Time::min() : kNever;
  const Time posted_at = send.batches[send.first_batch].posted_at;
  const Time at = posted_at + Duration(excess * 1000 / LineBytesPerMicrosecond(qp));
  return (std::max(at, runtime_.now()) - posted_at) / 2 < send.least_delay ? at : kNever;
}

uint64_t SendWindow::TurnBytes(const QueuePair& qp, uint64_t allowed) const {
  if (is_unbounded_) return kMostBatchBytes;
  if (allowed < kFullTurnBytes) return allowed;
  // A first batch is short, so that its delay is the path's.
  if (qp.send.batch_count < 2 && (ExcessBytes(qp) >= 0 || qp.send.least_delay == Duration::max()))
    return nic::kChunkBytes;
  // The list of batches is short, so on a long path they grow: quickly, until the path is known.
  if (!qp.send.path_bytes && qp.send.batch_count > kSmallBatches)
    return std::clamp(qp.send.bytes_in_flight * (qp.send.batch_count - kSmallBatches),
                      kFullTurnBytes, kMostBatchBytes);
  return std::clamp(qp.send.bytes_in_flight / 4, kFullTurnBytes, kMostBatchBytes);
}

}  // namespace freeflow
