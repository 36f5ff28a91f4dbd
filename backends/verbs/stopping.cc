#include "backends/verbs/stopping.h"

#include <algorithm>
#include <utility>

#include "backends/verbs/completions.h"

namespace freeflow::verbs {
namespace {

using Stage = QueuePair::Stage;

// Only a device that never reports an SRQ's last receive takes this long.
constexpr Duration kLongestDrain = std::chrono::seconds(2);

// Whether a send is unsignalled or not, it is over once a later one has completed.
bool PostMarker(QueuePair& qp) {
  ibv_send_wr marker{
      .wr_id = kMarkerBit, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
  ibv_send_wr* bad = nullptr;
  return ibv_post_send(qp.qp.get(), &marker, &bad) == 0;
}

void StartDraining(DeviceState& device, QueuePair& qp) {
  qp.stage = Stage::kDraining;
  qp.drain_deadline = device.now + kLongestDrain;
  device.draining.push_back(&qp);
}

bool IsDrained(const QueuePair& qp) {
  return !qp.marker_out && qp.receives_out == 0 &&
         (qp.srq == nullptr || qp.last_receive_reached || qp.state < QpState::kReadyToReceive);
}

void Finish(DeviceState& device, QueuePair& qp) {
  if (qp.srq != nullptr) {
    const PooledCq& cq = *qp.srq->room.cq;
    for (uint32_t seen = 0;
         seen < cq.entries() && PollDeviceCq(device, *cq.get()) == DeviceState::kBatch;)
      seen += DeviceState::kBatch;
  }
  qp.stage = Stage::kStopped;
  qp.state = std::min(qp.state, QpState::kInit);
  for (const nic::Completion& completion : std::exchange(qp.unposted, {})) {
    if (!qp.hides_flushes) device.completions.push_back(completion);
  }
  TellCompletions(device);
  if (const auto then = std::exchange(qp.on_stopped, nullptr)) then();
}

}  // namespace

void Stop(DeviceState& device, QueuePair& qp) {
  if (qp.stage == Stage::kStopping || qp.stage == Stage::kDraining) return;
  if (qp.stage == Stage::kStopped || qp.state == QpState::kReset) {
    StartDraining(device, qp);
    return;
  }
  qp.stage = Stage::kStopping;
  device.workers.Run([&device, &qp]() -> Workers::Sequel {
    ibv_qp_attr error{.qp_state = IBV_QPS_ERR};
    const bool failed = ibv_modify_qp(qp.qp.get(), &error, IBV_QP_STATE) == 0;
    return [&device, &qp, failed] {
      qp.marker_out = failed && !qp.lent && qp.state == QpState::kReadyToSend && PostMarker(qp);
      StartDraining(device, qp);
    };
  });
}

Time CheckDraining(DeviceState& device) {
  Time next = kNever;
  for (QueuePair* qp : std::exchange(device.draining, {})) {
    if (IsDrained(*qp) || device.has_failed || device.now >= qp->drain_deadline) {
      Finish(device, *qp);
    } else {
      device.draining.push_back(qp);
    }
  }
  for (const QueuePair* qp : device.draining)
    next = std::min(next, IsDrained(*qp) ? device.now : qp->drain_deadline);
  return next;
}

}  // namespace freeflow::verbs
