#include "core/datapath/line_gates.h"

namespace freeflow {
namespace {

// Judged by the QP's last turn.
bool SendsLittle(const QueuePair& qp) {
  constexpr uint32_t kSmallTurnBytes = 16 * 1024;
  return qp.send.LastBatch().bytes <= kSmallTurnBytes &&
         qp.context->container->bytes_in_flight[Raw(qp.context->rail->id)] < nic::kChunkBytes;
}

}  // namespace

LineGates::LineGates(Runtime& runtime, Registry& registry, SendPoller& poller)
    : runtime_(runtime), registry_(registry), poller_(poller) {
  for (const Rail& rail : runtime.rails()) {
    const Direction direction{LineGate(runtime.CapabilitiesOf(rail).line_bits)};
    ports_.push_back({direction, direction});
  }
}

// READs that have a cap are left to the arbiter, which sees all that comes in.
bool LineGates::IsNextGated(const QueuePair& qp) const {
  const bool reads = qp.send.NextIsRead();
  if (reads && qp.send.aggregates && qp.send.aggregates->read.cap.limits()) return false;
  return ports_[Raw(qp.context->rail->id)][reads ? DirectionOfReads(qp) : kOut].gate.IsContested(
      qp.context->container->id, runtime_.now());
}

bool LineGates::Admit(QueuePair& qp, bool urgent) {
  Container& container = *qp.context->container;
  Port& port = ports_[Raw(qp.context->rail->id)];
  const size_t way = qp.send.NextIsRead() ? DirectionOfReads(qp) : kOut;
  Direction& direction = port[way];
  const Time now = runtime_.now();
  const Time opens_at = direction.gate.OpensAt(urgent);
  if (opens_at <= now || (SendsLittle(qp) && direction.gate.AdmitsSmallTurn())) {
    if (closed_at_ >= qp.send.phase_since)
      container.CountHindrance(Hindrance::kLine, qp.send.phase_since, now);
    return true;
  }
  closed_at_ = now;
  // It steps aside if the QPs behind it may be for another gate.
  const bool steps_aside = ports_.size() > 1 || port[way == kIn ? kOut : kIn].gate.IsInUse(now);
  runtime_.scheduler().CancelTurn(qp.flow, !steps_aside, now);
  if (!steps_aside) {
    blocked_until_ = opens_at;
    readied_ = poller_.readied();
    return false;
  }
  poller_.Block(qp);
  if (!std::exchange(qp.send.awaits_line, true)) direction.waiting.push_back(qp.flow);
  was_urgent_ = urgent;
  timer_.SetNoLaterThan(opens_at);
  return false;
}

void LineGates::ReleaseWaiting(Direction& direction) {
  if (direction.waiting.empty()) return;
  if (const Time opens_at = direction.gate.OpensAt(was_urgent_); opens_at > runtime_.now())
    return timer_.SetNoLaterThan(opens_at);
  for (const FlowId flow : std::exchange(direction.waiting, {})) {
    QueuePair* qp = registry_.QpOf(flow);
    if (qp == nullptr || !std::exchange(qp->send.awaits_line, false)) continue;
    qp->context->container->CountHindrance(Hindrance::kLine, qp->send.phase_since, runtime_.now());
    poller_.Unblock(*qp);
  }
}

}  // namespace freeflow
