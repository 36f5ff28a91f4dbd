// Applies a LineGate (core/sched/line_gate.h) for each direction of each rail to the turns that the
// scheduler gives.
//
// A gate holds only bulk, and only while another container uses that rail too. So a small message
// passes as soon as the scheduler picks it.
#pragma once

#include <vector>

#include "core/datapath/send_poller.h"
#include "core/device/registry.h"
#include "core/sched/line_gate.h"

namespace freeflow {

class LineGates {
 public:
  LineGates(Runtime& runtime, Registry& registry, SendPoller& poller);

  // Until then, the scheduler's first QP waits at its gate.
  Time BlockedUntil() const { return poller_.readied() == readied_ ? blocked_until_ : Time::min(); }
  bool IsContested(const QueuePair& qp) const {
    const ContainerId container = qp.context->container->id;
    const Port& port = ports_[Raw(qp.context->rail->id)];
    return (port[kOut].gate.IsContested(container, runtime_.now()) ||
            port[kIn].gate.IsContested(container, runtime_.now())) &&
           IsNextGated(qp);
  }
  // The scheduler has begun a turn of a QP whose gate is contested. If this is false, it has ended
  // that turn.
  bool Admit(QueuePair& qp, bool urgent);

  // The batch has grown by so many bytes in each direction.
  [[gnu::always_inline]] void OnPosted(const QueuePair& qp, const SendQueue::Batch& batch,
                                       uint64_t written, uint64_t fetched, bool urgent) {
    Port& port = ports_[Raw(qp.context->rail->id)];
    const ContainerId container = qp.context->container->id;
    if (written != 0 || fetched == 0) {
      const uint64_t after = batch.bytes - batch.fetched_bytes;
      port[kOut].gate.OnPosted(container, after - written, after, runtime_.now(), urgent);
    }
    if (fetched != 0)
      port[DirectionOfReads(qp)].gate.OnPosted(container, batch.fetched_bytes - fetched,
                                               batch.fetched_bytes, runtime_.now(), urgent);
  }
  void OnDone(const QueuePair& qp, const SendQueue::Batch& batch) {
    Port& port = ports_[Raw(qp.context->rail->id)];
    port[kOut].gate.OnDone(batch.bytes - batch.fetched_bytes);
    if (batch.fetched_bytes != 0) port[DirectionOfReads(qp)].gate.OnDone(batch.fetched_bytes);
    blocked_until_ = Time::min();
    if (timer_.is_set() && (!port[kOut].waiting.empty() || !port[kIn].waiting.empty()))
      timer_.Set(runtime_.now());
  }

 private:
  struct Direction {
    LineGate gate;
    std::vector<FlowId> waiting;
  };
  using Port = std::array<Direction, 2>;
  static constexpr size_t kOut = 0;
  static constexpr size_t kIn = 1;  // for READs

  // Within a host, the same NIC sends a READ's response.
  static size_t DirectionOfReads(const QueuePair& qp) {
    return qp.send.aggregates && qp.send.aggregates->is_local ? kOut : kIn;
  }
  bool IsNextGated(const QueuePair& qp) const;
  void ReleaseWaiting(Direction& direction);

  Runtime& runtime_;
  Registry& registry_;
  SendPoller& poller_;
  std::vector<Port> ports_;  // by rail
  Time blocked_until_ = Time::min();
  uint32_t readied_ = 0;  // as it was when that was set
  bool was_urgent_ = false;
  Time closed_at_{};  // when a gate last held a QP
  Timer timer_{runtime_.timers(), [this] {
                 for (Port& port : ports_) {
                   for (Direction& direction : port) ReleaseWaiting(direction);
                 }
               }};
};

}  // namespace freeflow
