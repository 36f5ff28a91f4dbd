#include "ffl/cm/events.h"

#include <algorithm>
#include <utility>

#include "ffl/runtime/diagnostics.h"

namespace freeflow::ffl {
namespace {

using enum cm::Event;

constexpr uint32_t kMulticastQpn = 0xffffff;

void TellCause(cm::Cause cause) {
  switch (cause) {
    case cm::Cause::kUnknownAddress:
      return Warn(
          "no container of this tenant has that address; see `freeflow status`. A host outside "
          "FreeFlow needs an `outbound` entry in the policy");
    case cm::Cause::kRules:
      return Warn(
          "the policy denies this connection; `freeflow explain FROM TO --port PORT` says why");
    case cm::Cause::kNotOutbound:
      return Warn(
          "a host outside FreeFlow is reached only in RDMA_PS_TCP, on a port in the container's "
          "`outbound` list");
    case cm::Cause::kNoRealNic:
      return Warn(
          "a host outside FreeFlow needs a real NIC here, and the module rdma_ucm; see `freeflow "
          "up --nic`");
    case cm::Cause::kVirtualKeys:
      return Warn(
          "this container registered memory before the policy let it reach outside; restart it");
    case cm::Cause::kNone:
      return;
  }
}

// The kernel always reports the message's whole room, since the wire does not carry the length.
uint8_t DataBytesOf(cm::Event kind, bool datagram) {
  switch (kind) {
    case kConnectRequest:
      return datagram ? cm::kDatagramRequestBytes : cm::kRequestBytes;
    case kConnectResponse:
      return cm::kAcceptBytes;
    case kRejected:
      return cm::kRejectBytes;
    case kEstablished:
    case kUnreachable:
      return datagram ? cm::kDatagramAnswerBytes : 0;
    default:
      return 0;
  }
}

template <typename Parameters>
void SetData(Parameters& to, const abi::CmEvent& event, bool datagram) {
  to.private_data_len = DataBytesOf(event.kind, datagram);
  std::copy_n(event.offer.data.begin(), to.private_data_len, to.private_data);
}

rdma_ucm_ud_param DatagramParameters(const CmId& id, const abi::CmEvent& event) {
  rdma_ucm_ud_param parameters{};
  if (event.kind == kMulticastJoin)
    parameters = {kMulticastQpn, kDatagramQkey, PathOf(id, event.group)};
  if (event.kind == kEstablished)
    parameters = {event.offer.qpn, event.offer.qkey, PathOf(id, id.view.peer_gid)};
  SetData(parameters, event, /*datagram=*/true);
  return parameters;
}

// As many reads as one side starts, the other must serve.
rdma_ucm_conn_param ConnectionParameters(CmId& id, const abi::CmEvent& event) {
  const cm::Offer& offer = event.offer;
  rdma_ucm_conn_param parameters{.qp_num = offer.qpn,
                                 .srq = offer.srq,
                                 .responder_resources = offer.initiator_depth,
                                 .initiator_depth = offer.responder_resources,
                                 .flow_control = offer.flow_control,
                                 .retry_count = offer.retry_count,
                                 .rnr_retry_count = offer.rnr_retry};
  SetData(parameters, event, /*datagram=*/false);
  if (event.kind == kConnectRequest || event.kind == kConnectResponse) {
    // The caller's retry count holds for both.
    id.terms = {offer.qpn, parameters.responder_resources, parameters.initiator_depth,
                id.terms ? id.terms->retry_count : offer.retry_count, offer.rnr_retry};
  }
  return parameters;
}

}  // namespace

rdma_ucm_event_resp ReportCmEvent(CmLink& link, ChannelHandle channel, const abi::CmReply& reply) {
  const abi::CmEvent& event = reply.event;
  TellCause(event.cause);
  // A request counts as the listener's event, though it names the new ID.
  CmId& owner = link.ids[event.kind == kConnectRequest ? event.listener : reply.id];
  ++owner.events_reported;
  if (event.kind == kConnectRequest) {
    link.ids[reply.id] = {.channel = channel,
                          .type = owner.type,
                          .space = owner.space,
                          .view = reply.view,
                          .traffic_class = owner.traffic_class,
                          .ack_timeout = owner.ack_timeout};
  }
  CmId& id = link.ids[reply.id];
  rdma_ucm_event_resp response{owner.cookie, Raw(reply.id), Raw(event.kind),
                               static_cast<uint32_t>(event.status)};
  if (event.kind == kMulticastJoin) {
    CmMembership& membership = link.memberships[event.membership];
    ++membership.events_reported;
    response.uid = membership.cookie;
    response.id = event.membership;
  }
  if (id.IsDatagram()) {
    response.param.ud = DatagramParameters(id, event);
    if (event.kind == kConnectRequest) id.terms.emplace();
  } else {
    response.param.conn = ConnectionParameters(id, event);
  }
  return response;
}

std::optional<rdma_ucm_event_resp> ReportRemoval(CmLink& link, ChannelHandle channel) {
  for (auto& [handle, id] : link.ids) {
    if (id.channel != channel || id.cookie == 0 || std::exchange(id.removed, true)) continue;
    ++id.events_reported;
    return rdma_ucm_event_resp{id.cookie, Raw(handle), Raw(kDeviceRemoval)};
  }
  return std::nullopt;
}

}  // namespace freeflow::ffl
