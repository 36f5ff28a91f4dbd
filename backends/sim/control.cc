#include "backends/sim/control.h"

#include <algorithm>
#include <cerrno>

#include "backends/emulated/semantics.h"
#include "backends/sim/requester.h"
#include "backends/sim/responder.h"
#include "backends/sim/transmitter.h"

namespace freeflow::roce {
namespace {

using nic::ControlResult;

constexpr ControlResult kInvalid{.error = EINVAL};
constexpr ControlResult kFull{.error = ENOMEM};

ControlResult Apply(NicState& nic, const nic::CreatePd& /*request*/) {
  return {.pd = PhysicalPd{++nic.last_pd}};
}

ControlResult Apply(NicState& /*nic*/, const nic::DestroyPd& /*request*/) { return {}; }

ControlResult Apply(NicState& nic, const nic::RegisterMemory& request) {
  const auto key = nic.keys.AddRegion(request);
  return key ? ControlResult{.lkey = *key, .rkey = *key} : kFull;
}

ControlResult Apply(NicState& nic, const nic::DeregisterMemory& request) {
  if (nic.keys.FindRegion(request.lkey) == nullptr) return kInvalid;
  nic.keys.EraseRegion(request.lkey);
  return {};
}

ControlResult Apply(NicState& nic, const nic::CreateWindow& request) {
  const auto stem = nic.keys.AddWindow(request.pd, request.type);
  return stem ? ControlResult{.rkey = *stem} : kFull;
}

ControlResult Apply(NicState& nic, const nic::DestroyWindow& request) {
  return nic.keys.EraseWindow(request.stem) ? ControlResult{} : kInvalid;
}

ControlResult Apply(NicState& nic, const nic::CreateSrq& request) {
  const auto number = nic.srqs.Insert(std::make_unique<SharedQueue>(
      request.pd, emulated::WorkQueue<nic::ReceiveRequest>(request.sges)));
  return number ? ControlResult{.srq = PhysicalSrq{*number}} : kFull;
}

ControlResult Apply(NicState& nic, const nic::DestroySrq& request) {
  if (nic.srqs.Find(Raw(request.srq)) == nullptr) return kInvalid;
  nic.srqs.Erase(Raw(request.srq));
  return {};
}

ControlResult Apply(NicState& nic, const nic::CreateQp& request) {
  const std::unique_ptr<SharedQueue>* srq =
      request.srq ? nic.srqs.Find(Raw(*request.srq)) : nullptr;
  if (request.type == QpType::kUd || (request.srq && srq == nullptr)) return kInvalid;
  const auto number = nic.qps.Insert(nullptr);
  if (!number) return kFull;
  const PhysicalQpn qpn{*number};
  *nic.qps.Find(*number) =
      std::make_unique<QueuePair>(request, qpn, srq == nullptr ? nullptr : srq->get());
  return {.qpn = qpn};
}

// Leaves it as it was made.
void Reset(NicState& nic, QueuePair& qp) {
  if (qp.srq != nullptr) FlushReceives(nic, qp);
  nic.requesters.erase(qp.qpn);
  qp = {.creation = qp.creation, .qpn = qp.qpn, .srq = qp.srq, .in_line = qp.in_line};
}

Lane LaneOf(const nic::QpSettings& settings) {
  if (settings.priority == nic::Priority::kNormal) return settings.service_level % kDataLanes;
  return settings.priority == nic::Priority::kHigh ? kHighLane : kLowLane;
}

void Connect(NicState& nic, QueuePair& qp, Node peer) {
  qp.header = {.from = nic.host,
               .to = peer,
               .entropy = Mix(Mix(nic.network.seed, Raw(qp.qpn)), Mix(nic.host, peer)),
               .lane = LaneOf(qp.settings),
               .type = qp.creation.type,
               .from_qpn = qp.qpn,
               .to_qpn = qp.settings.peer_qpn};
  qp.responder.expected_psn = qp.settings.receive_psn;
  qp.round_trip = nic.network.RoundTrip(nic.host, peer, qp.header.entropy);
  const auto line = static_cast<double>(UplinkOf(nic, qp).port->link().bits);
  const congestion::Path path{line, std::min(static_cast<double>(nic.settings.least_bits), line),
                              qp.round_trip, nic.settings.mtu};
  qp.throttle = std::make_unique<Throttle>(nic.network, path, [&nic, &qp] { Offer(nic, qp); });
  if (nic.echoes_packets && nic.settings.acks_go_first && peer != nic.host)
    qp.express = std::make_unique<Express>(nic.network);
}

ControlResult Apply(NicState& nic, const nic::ModifyQp& request) {
  QueuePair* qp = nic.FindQp(request.qpn);
  if (qp == nullptr || !emulated::CanMove(qp->state, request.state)) return kInvalid;
  if (request.state == QpState::kReset) {
    Reset(nic, *qp);
  } else if (request.state == QpState::kError) {
    Fail(nic, *qp);
  } else if (qp->state != QpState::kError) {
    const std::optional<Node> peer = HostAt(nic, request.settings.peer_address);
    if (request.state == QpState::kReadyToReceive && !peer) return {.error = EHOSTUNREACH};
    qp->settings = request.settings;
    if (std::exchange(qp->state, request.state) == request.state) return {};
    if (qp->state == QpState::kReadyToReceive) Connect(nic, *qp, *peer);
    if (qp->state == QpState::kReadyToSend) StartRequester(nic, *qp);
  }
  return {};
}

ControlResult Apply(NicState& nic, const nic::DestroyQp& request) {
  QueuePair* qp = nic.FindQp(request.qpn);
  if (qp == nullptr) return kInvalid;
  Reset(nic, *qp);
  nic.qps.Erase(Raw(request.qpn));
  return {};
}

}  // namespace

nic::ControlResult RunControl(NicState& nic, const nic::ControlRequest& request) {
  return std::visit([&](const auto& kind) { return Apply(nic, kind); }, request);
}

std::optional<Node> HostAt(const NicState& nic, const nic::Address& address) {
  uint32_t number = 0;
  for (const uint8_t byte : std::span(address.gid.bytes).last(4)) number = number << 8 | byte;
  const Node node = NodeAt(number);
  const bool exists = node < nic.network.nodes() && address.gid == Gid::FromIpv4(AddressOf(node));
  return exists ? std::optional(node) : std::nullopt;
}

}  // namespace freeflow::roce
