#include "backends/soft/control.h"

#include <cerrno>

#include "backends/emulated/semantics.h"
#include "backends/soft/requester.h"
#include "backends/soft/responder.h"

namespace freeflow::soft {
namespace {

using Outcome = std::optional<nic::ControlResult>;  // none: held

constexpr nic::ControlResult kDone{};
constexpr nic::ControlResult kInvalid{.error = EINVAL};
constexpr nic::ControlResult kFull{.error = ENOMEM};

Outcome Apply(PortState& port, nic::Ticket /*ticket*/, const nic::CreatePd& /*request*/) {
  if (port.free_pds.empty()) port.free_pds.push_back(PhysicalPd{++port.last_pd});
  const PhysicalPd pd = port.free_pds.back();
  port.free_pds.pop_back();
  return nic::ControlResult{.pd = pd};
}

Outcome Apply(PortState& port, nic::Ticket /*ticket*/, const nic::DestroyPd& request) {
  port.free_pds.push_back(request.pd);
  return kDone;
}

Outcome Apply(PortState& port, nic::Ticket /*ticket*/, const nic::RegisterMemory& request) {
  const auto key = port.keys.AddRegion(request);
  if (!key) return kFull;
  return nic::ControlResult{.lkey = *key, .rkey = *key};
}

Outcome Apply(PortState& port, nic::Ticket ticket, const nic::DeregisterMemory& request) {
  const emulated::Region* region = port.keys.FindRegion(request.lkey);
  if (region == nullptr) return kInvalid;
  std::shared_ptr<void> loan;
  for (QueuePair* lender : port.lenders) {
    if (lender->pd != region->pd) continue;
    if (!loan) loan = std::make_shared<bool>();
    lender->loans.push_back(loan);
  }
  port.keys.EraseRegion(request.lkey);
  if (!loan) return kDone;
  port.held_results.push_back({ticket, loan});
  return std::nullopt;
}

Outcome Apply(PortState& port, nic::Ticket /*ticket*/, const nic::CreateWindow& request) {
  const auto stem = port.keys.AddWindow(request.pd, request.type);
  return stem ? nic::ControlResult{.rkey = *stem} : kFull;
}

Outcome Apply(PortState& port, nic::Ticket /*ticket*/, const nic::DestroyWindow& request) {
  return port.keys.EraseWindow(request.stem) ? kDone : kInvalid;
}

Outcome Apply(PortState& port, nic::Ticket /*ticket*/, const nic::CreateSrq& request) {
  if (request.sges > kMaxSges) return kInvalid;
  const auto number = port.srqs.Insert(std::make_unique<SharedQueue>(request));
  return number ? nic::ControlResult{.srq = PhysicalSrq{*number}} : kFull;
}

Outcome Apply(PortState& port, nic::Ticket /*ticket*/, const nic::DestroySrq& request) {
  if (port.FindSrq(request.srq) == nullptr) return kInvalid;
  port.srqs.Erase(Raw(request.srq));
  return kDone;
}

Outcome Apply(PortState& port, nic::Ticket /*ticket*/, const nic::CreateQp& request) {
  SharedQueue* srq = request.srq ? port.FindSrq(*request.srq) : nullptr;
  if (request.type == QpType::kUd || (request.srq && srq == nullptr) ||
      request.send_sges > kMaxSges || request.receive_sges > kMaxSges) {
    return kInvalid;
  }
  const auto number = port.qps.Insert(std::make_unique<QueuePair>(request, srq));
  if (!number) return kFull;
  const PhysicalQpn qpn{*number};
  port.FindQp(qpn)->qpn = qpn;
  return nic::ControlResult{.qpn = qpn};
}

Outcome Apply(PortState& port, nic::Ticket ticket, const nic::ModifyQp& request) {
  QueuePair* qp = port.FindQp(request.qpn);
  if (qp == nullptr || !emulated::CanMove(qp->state, request.state)) return kInvalid;
  if (qp->IsLent()) {
    qp->held_control = Control{ticket, request};
    return std::nullopt;
  }
  if (request.state == QpState::kError) {
    qp->state = QpState::kError;
    Run(port, *qp);
  } else if (request.state == QpState::kReset) {
    qp->state = QpState::kReset;
    LeaveWire(port, *qp);
    DiscardSends(port, *qp);
    DiscardReceives(port, *qp);
  } else if (qp->state != QpState::kError) {
    qp->state = request.state;
    qp->settings = request.settings;
    qp->peer_port = port.PortAt(request.settings.peer_address);
    if (qp->state == QpState::kReadyToReceive && !qp->peer_port && port.has_network())
      JoinWire(port, *qp);
  }
  return kDone;
}

Outcome Apply(PortState& port, nic::Ticket ticket, const nic::DestroyQp& request) {
  QueuePair* qp = port.FindQp(request.qpn);
  if (qp == nullptr) return kInvalid;
  if (qp->IsLent()) {
    qp->held_control = Control{ticket, request};
    return std::nullopt;
  }
  LeaveWire(port, *qp);
  DiscardSends(port, *qp);
  DiscardReceives(port, *qp);
  port.qps.Erase(Raw(request.qpn));
  return kDone;
}

}  // namespace

void RunControl(PortState& port, const Control& control) {
  const Outcome outcome = std::visit(
      [&](const auto& request) { return Apply(port, control.ticket, request); }, control.request);
  if (outcome) port.results.emplace_back(control.ticket, *outcome);
}

void ReleaseHeldControls(PortState& port, QueuePair& qp) {
  if (!qp.parcel_away) qp.loans.clear();
  std::erase_if(port.held_results, [&](const HeldResult& held) {
    if (!held.loan.expired()) return false;
    port.results.emplace_back(held.ticket, kDone);
    return true;
  });
  if (const auto held = std::exchange(qp.held_control, std::nullopt)) RunControl(port, *held);
}

}  // namespace freeflow::soft
