#include "backends/verbs/completions.h"

#include <algorithm>

#include "backends/verbs/port_changes.h"

namespace freeflow::verbs {
namespace {

Status StatusOf(const ibv_wc& done) {
  const bool misaligned =
      done.status == IBV_WC_REM_ACCESS_ERR && (done.wr_id & kMisalignedBit) != 0;
  return misaligned ? Status::kRemoteInvalidRequest : static_cast<Status>(done.status);
}

// Of a failed request, only the id, the status and the QP are valid.
[[gnu::noinline]] void OnFailure(DeviceState& device, QueuePair& qp, const ibv_wc& done) {
  const bool receive = (done.wr_id & kReceiveBit) != 0;
  if (done.wr_id & kMarkerBit) {
    qp.marker_out = false;
  } else if (!qp.hides_flushes || done.status != IBV_WC_WR_FLUSH_ERR ||
             (receive && qp.srq != nullptr)) {
    device.completions.push_back(
        {.tag = qp.tag,
         .id = static_cast<uint32_t>(done.wr_id),
         .status = StatusOf(done),
         .opcode = receive ? CompletionOpcode::kReceive : CompletionOpcode::kSend});
  }
}

// A provider names a window by the key that it has now.
[[gnu::noinline]] void OnBound(DeviceState& device, const QueuePair& qp) {
  const auto window = device.windows.find(StemOf(qp.binding));
  if (window != device.windows.end()) window->second->rkey = Raw(qp.binding);
}

void OnCompletion(DeviceState& device, QueuePair& qp, const ibv_wc& done,
                  const auto& is_solicited) {
  const bool receive = (done.wr_id & kReceiveBit) != 0;
  if (receive && qp.srq == nullptr) --qp.receives_out;
  if (done.status != IBV_WC_SUCCESS) [[unlikely]] {
    OnFailure(device, qp, done);
    return;
  }
  nic::Completion& completion = device.completions.emplace_back();
  completion.tag = qp.tag;
  completion.id = static_cast<uint32_t>(done.wr_id);
  completion.opcode = static_cast<CompletionOpcode>(done.opcode);
  // For other sends, mlx5 leaves `byte_len` as it was (handle_good_req), which may be another
  // tenant's.
  if (receive || done.opcode == IBV_WC_RDMA_READ) completion.length = done.byte_len;
  if (!receive) {
    if (done.wr_id & kBindBit) OnBound(device, qp);
    return;
  }
  completion.solicited = is_solicited();
  completion.flags = done.wc_flags & completion_flag::kWithImmediate;
  if (done.wc_flags & device.config.invalidation_flag)
    completion.flags = completion_flag::kWithInvalidate;
  if (completion.flags != 0) completion.immediate = done.imm_data;
}

void OnPortSurveyed(DeviceState& device, const PortAttributes& port) {
  Config& config = device.config;
  const auto source = [&] {
    return std::tuple(device.port_up, config.capabilities.address, config.gid_index,
                      config.pkey_index);
  };
  const auto before = source();
  device.port_up = FollowPort(port, config);
  if (source() == before) return;
  device.datagrams->OnPortChanged();
  if (std::get<nic::Address>(before) != config.capabilities.address)
    device.listener->OnAddressChanged();
}

// A port has hundreds of GIDs to read. Of surveys that overlap, only the last one counts.
void OnPortEvent(DeviceState& device) {
  device.workers.Run([&device, event = ++device.port_events]() -> Workers::Sequel {
    return [&device, event, port = SurveyPort(device.context.get(), device.config.port)] {
      if (event == device.port_events) OnPortSurveyed(device, port);
    };
  });
}

Result<> OnAsyncEvent(DeviceState& device, const ibv_async_event& event) {
  switch (event.event_type) {
    case IBV_EVENT_DEVICE_FATAL:
      return Failure{"the device has failed or was removed"};
    case IBV_EVENT_CQ_ERR:
      return Failure{"one of the device's CQs has failed"};
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
      device.failures.emplace_back(event.element.qp->qp_num,
                                   static_cast<AsyncEvent>(event.event_type));
      break;
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      if (QueuePair* qp = device.qps.Find(event.element.qp->qp_num))
        qp->last_receive_reached = true;
      break;
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_GID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
      OnPortEvent(device);
      break;
    default:
      break;
  }
  return {};
}

}  // namespace

void TakeCompletions(DeviceState& device, DeviceCq& cq, int count) {
  std::optional<uint64_t> solicited;
  const auto is_solicited = [&](int i) {
    if (!solicited) solicited = cq.FindSolicited(count);
    return (*solicited >> i & 1) != 0;
  };
  for (int i = 0; i < count; ++i) {
    const ibv_wc& done = device.polled[i];
    if (done.wr_id & kDatagramBit) {
      device.datagrams->OnCompletion(done, *device.listener);
    } else if (QueuePair* qp = device.qps.Find(done.qp_num)) {
      OnCompletion(device, *qp, done, [&] { return is_solicited(i); });
    }
  }
}

// The others are about the port, which the NIC's own context hears of too, or about a lent CQ.
void TakeBorrowersEvent(DeviceState& device, ibv_context* context) {
  ibv_async_event event{};
  if (ibv_get_async_event(context, &event) != 0) return;
  constexpr std::array kAboutQps = {IBV_EVENT_QP_FATAL, IBV_EVENT_QP_REQ_ERR,
                                    IBV_EVENT_QP_ACCESS_ERR, IBV_EVENT_QP_LAST_WQE_REACHED};
  if (std::ranges::count(kAboutQps, event.event_type) != 0)
    std::ignore = OnAsyncEvent(device, event);
  ibv_ack_async_event(&event);
}

Result<> TakeAsyncEvent(DeviceState& device) {
  ibv_async_event event{};
  if (ibv_get_async_event(device.context.get(), &event) != 0) {
    if (errno == EAGAIN || errno == EINTR) return {};
    device.has_failed = true;
    return Failure{"the device was removed"};
  }
  Result<> handled = OnAsyncEvent(device, event);
  device.has_failed = device.has_failed || !handled;
  ibv_ack_async_event(&event);
  return handled;
}

}  // namespace freeflow::verbs
