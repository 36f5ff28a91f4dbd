// The control requests about QPs.
#include <algorithm>
#include <chrono>

#include "backends/verbs/control.h"
#include "backends/verbs/stopping.h"

namespace freeflow::verbs {
namespace {

using Stage = QueuePair::Stage;

Time SteadyNow() { return std::chrono::steady_clock::now().time_since_epoch(); }

int MaskOf(ibv_qp_type type, QpState from, QpState to) {
  const int reliable = type == IBV_QPT_RC ? ~0 : 0;
  const int live = IBV_QP_ACCESS_FLAGS | (reliable & IBV_QP_MIN_RNR_TIMER);
  switch (to) {
    case QpState::kInit:
      return IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    case QpState::kReadyToReceive:
      return live | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
             (reliable & IBV_QP_MAX_DEST_RD_ATOMIC);
    case QpState::kReadyToSend:
      return from == to ? live
                        : live | IBV_QP_SQ_PSN |
                              (reliable & (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                           IBV_QP_MAX_QP_RD_ATOMIC));
    default:
      return 0;
  }
}

ibv_qp_attr AttributesOf(const Config& config, const nic::ModifyQp& request) {
  const nic::QpSettings& settings = request.settings;
  // Both ends work out the same MTU, and a program cannot tell which it is.
  return {
      .qp_state = static_cast<ibv_qp_state>(request.state),
      .path_mtu = static_cast<ibv_mtu>(
          std::min(config.capabilities.address.mtu, settings.peer_address.mtu)),
      .rq_psn = settings.receive_psn,
      .sq_psn = settings.send_psn,
      .dest_qp_num = Raw(settings.peer_qpn),
      .qp_access_flags = settings.access,
      .ah_attr = PathTo(config, settings),
      .pkey_index = settings.resolved_path ? settings.resolved_path->pkey_index : config.pkey_index,
      .max_rd_atomic = settings.max_outgoing_reads,
      .max_dest_rd_atomic = settings.max_incoming_reads,
      .min_rnr_timer = settings.min_rnr_timer,
      .port_num = config.port,
      .timeout = settings.timeout,
      .retry_cnt = std::min(settings.retry_count, config.max_retry_count),
      .rnr_retry = settings.rnr_retry};
}

// 0 if the device cannot pace this QP at that rate.
uint32_t HardwareRate(const Config& config, const ibv_qp& qp, uint32_t kbps) {
  const ibv_packet_pacing_caps& pacing = config.pacing;
  const bool offered = ibv_is_qpt_supported(pacing.supported_qpts, qp.qp_type) != 0 &&
                       kbps >= pacing.qp_rate_limit_min && kbps <= pacing.qp_rate_limit_max;
  return offered ? kbps : 0;
}

void Move(const Answer& answer, QueuePair& qp, const nic::ModifyQp& request) {
  const Config& config = answer.device.config;
  const uint32_t rate = request.state == QpState::kReadyToSend
                            ? HardwareRate(config, *qp.qp, request.settings.rate_kbps)
                            : 0;
  const bool new_rate = request.state == QpState::kReadyToSend && rate != qp.rate_kbps;
  const bool connects = request.state == QpState::kReadyToReceive && qp.state != request.state;
  const bool is_resolved = request.settings.resolved_path.has_value();
  if (connects && !is_resolved && !HasPathTo(config, request.settings.peer_address))
    return answer.device.workers.Run(
        [answer]() -> Workers::Sequel { return [answer] { answer({.error = ENETUNREACH}); }; });
  const int mask = IBV_QP_STATE | MaskOf(qp.qp->qp_type, qp.state, request.state) |
                   (connects && is_resolved ? IBV_QP_PKEY_INDEX : 0);
  auto modify = [=, &qp, attributes = AttributesOf(config, request)]() mutable {
    const int error = ibv_modify_qp(qp.qp.get(), &attributes, mask);
    // The device's table of rates may be full. The QP then goes unpaced by it.
    ibv_qp_rate_limit_attr limit{.rate_limit = rate};
    if (error == 0 && new_rate) ibv_modify_qp_rate_limit(qp.qp.get(), &limit);
    return error;
  };
  const auto keep = [=, &qp](int error) {
    if (error == 0) {
      qp.state = request.state;
      qp.rate_kbps = rate;
      qp.was_connected = qp.was_connected || request.state == QpState::kReadyToReceive;
    }
    if (request.state == QpState::kReset) {
      qp.stage = Stage::kRunning;
      qp.receives_out = 0;
      qp.hides_flushes = qp.marker_out = qp.last_receive_reached = false;
    }
    answer({.error = error});
  };
  if (request.state == QpState::kReadyToReceive)
    return answer.device.peer_jobs.Run(request.settings.peer_address.gid, modify, keep);
  answer.device.workers.Run(
      [=]() mutable -> Workers::Sequel { return std::bind_front(keep, modify()); });
}

ibv_qp_init_attr_ex CreationOf(const DeviceState& device, const nic::CreateQp& request) {
  const SharedQueue* srq = request.srq ? &device.srqs.at(*request.srq) : nullptr;
  return {.recv_cq = srq == nullptr ? nullptr : srq->room.cq->get()->get(),
          .srq = srq == nullptr ? nullptr : srq->srq.get(),
          .cap = {request.send_depth + 1,  // with the marker
                  srq == nullptr ? request.receive_depth : 0, std::max(request.send_sges, 1U),
                  srq == nullptr ? request.receive_sges : 0,
                  std::max({request.inline_bytes, device.config.capabilities.eager_inline_bytes,
                            kAtomicBytes})},
          .qp_type = static_cast<ibv_qp_type>(request.type),
          .comp_mask = IBV_QP_INIT_ATTR_PD,
          .pd = device.pds.at(request.pd).pd.get()};
}

QueuePair& Insert(DeviceState& device, const nic::CreateQp& request, ibv_qp* qp) {
  SharedQueue* srq = request.srq ? &device.srqs.at(*request.srq) : nullptr;
  return *(device.qps[qp->qp_num] = std::make_unique<QueuePair>(
               QueuePair{.qp = Owned<ibv_qp>(qp), .tag = request.tag, .srq = srq}));
}

void CreateRouted(const Answer& answer, const nic::CreateQp& request) {
  DeviceState& device = answer.device;
  const ibv_qp_init_attr_ex wanted = CreationOf(device, request);
  const CqPool::Reservation room =
      device.Reserve(device.pds.at(request.pd), wanted.cap.max_send_wr + wanted.cap.max_recv_wr);
  const auto make = [=, &device]() -> ibv_qp* {
    ibv_cq* cq = room.cq->Make();
    if (cq == nullptr) return nullptr;
    return device.quarantine.CreateOutside(
        [&] {
          ibv_qp_init_attr_ex creation = wanted;
          creation.send_cq = cq;
          if (creation.srq == nullptr) creation.recv_cq = cq;
          return device.config.create_qp(cq->context, &creation);
        },
        SteadyNow());
  };
  answer.Create(
      make,
      [=, &device](ibv_qp* qp) {
        Insert(device, request, qp).room = room;
        return nic::ControlResult{.qpn = PhysicalQpn{qp->qp_num}};
      },
      [room] { CqPool::Release(room); });
}

void CreateLent(const Answer& answer, const nic::CreateQp& request, Lender& lender) {
  ibv_qp_init_attr_ex wanted = CreationOf(answer.device, request);
  wanted.cap.max_send_wr = request.lending->send_depth;
  wanted.cap.max_inline_data = std::max(request.inline_bytes, kAtomicBytes);
  answer.device.workers.Run([=, &lender]() -> Workers::Sequel {
    const std::shared_ptr<Lender::Queues> queues = lender.Prepare(wanted.pd, request);
    const auto create = [&] { return queues->Create(wanted); };
    ibv_qp* qp = queues ? answer.device.quarantine.CreateOutside(create, SteadyNow()) : nullptr;
    if (qp == nullptr) return [=] { CreateRouted(answer, request); };
    return [=, link = queues->Publish(*qp)] {
      Insert(answer.device, request, qp).lent = queues;
      answer({.qpn = PhysicalQpn{qp->qp_num}, .link = link});
    };
  });
}

}  // namespace

void Apply(const Answer& answer, const nic::CreateQp& request) {
  Lender* lender = answer.device.pds.at(request.pd).lender;
  request.lending&& lender != nullptr ? CreateLent(answer, request, *lender)
                                      : CreateRouted(answer, request);
}

void Apply(const Answer& answer, const nic::ModifyQp& request) {
  QueuePair& qp = *answer.device.qps.Find(Raw(request.qpn));
  if (request.state == QpState::kError) {
    qp.on_stopped = [answer] { answer({}); };
  } else if (request.state == QpState::kReset) {
    qp.hides_flushes = true;
    qp.on_stopped = [answer, &qp, request] { Move(answer, qp, request); };
  } else {
    Move(answer, qp, request);
    return;
  }
  Stop(answer.device, qp);
}

void Apply(const Answer& answer, const nic::DestroyQp& request) {
  QueuePair& stopping = *answer.device.qps.Find(Raw(request.qpn));
  stopping.hides_flushes = true;
  stopping.on_stopped = [answer, qpn = Raw(request.qpn)] {
    const std::unique_ptr<QueuePair> qp = std::move(answer.device.qps[qpn]);
    if (!qp->lent) CqPool::Release(qp->room);
    answer.Destroy([&quarantine = answer.device.quarantine, object = qp->qp.release(),
                    was_connected = qp->was_connected,
                    lent = std::make_shared<decltype(qp->lent)>(std::move(qp->lent))] {
      const int error =
          was_connected ? quarantine.Destroy(object, SteadyNow()) : ibv_destroy_qp(object);
      if (error == 0) lent->reset();
      return error;
    });
  };
  Stop(answer.device, stopping);
}

}  // namespace freeflow::verbs
