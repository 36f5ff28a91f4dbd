// How much a connected QP may have at the NIC. What is there is beyond the scheduler's reach, so it
// is kept to what the path needs: a change of policy, a rival or a migration then takes effect
// soon.
#pragma once

#include "core/device/registry.h"
#include "core/runtime/runtime.h"

namespace freeflow {

class SendWindow {
 public:
  // A policy that allows less in a turn has a limit to keep.
  static constexpr uint64_t kFullTurnBytes = uint64_t{256} * 1024;

  explicit SendWindow(Runtime& runtime) : runtime_(runtime) {}

  // It may have two batches whatever their size, or the line would idle for a round trip after each
  // huge message.
  bool HasRoom(const QueuePair& qp) const {
    const SendQueue& send = qp.send;
    if (send.batch_count < 2) [[likely]]
      return send.ring.in_flight() < send.depth || send.segmenting;
    return HasPlace(send) && OpensAt(qp) <= runtime_.now();
  }
  // Whether the NIC's queue, and the QP's list of batches, have a place for more.
  bool HasPlace(const SendQueue& send) const;
  // When the window has room, if nothing completes meanwhile. The QP has a batch at the NIC.
  Time OpensAt(const QueuePair& qp) const;
  // The longest chunk for a turn on a line that the QP's container has to itself.
  uint64_t TurnBytes(const QueuePair& qp, uint64_t allowed) const;

  // The QP's first batch is done. What the QP had in flight at its posting has taken that long, so
  // the QP's rate is known. It may have what that rate delivers in twice the least delay.
  void OnDone(SendQueue& send, const SendQueue::Batch& batch) const {
    const Duration delay = std::max(runtime_.now() - batch.posted_at, Duration(1));
    send.least_delay = std::min(send.least_delay, delay);
    if (send.batch_count == 1) return send.path_bytes.reset();
    const auto bytes = static_cast<uint64_t>(2048.0 * batch.kib_in_flight *
                                             static_cast<double>(send.least_delay.count()) /
                                             static_cast<double>(delay.count()));
    // A batch that has hardly queued shows only the least that the path can take.
    send.path_bytes = delay < 2 * send.least_delay
                          ? std::max(bytes, send.path_bytes.value_or(2 * send.bytes_in_flight))
                          : bytes;
  }

  bool is_unbounded() const { return is_unbounded_; }

 private:
  Runtime& runtime_;
  const bool is_unbounded_ = runtime_.scheduler().reach() == SchedulingPolicy::Reach::kNothing;
};

}  // namespace freeflow
