#include "core/accounting/firewall.h"

#include <cerrno>

namespace freeflow {

Firewall::Firewall(Runtime& runtime) : runtime_(runtime) {}

Party Firewall::PartyAt(const Container& container, const Gid& address) const {
  const Tenant& tenant = *container.tenant;
  if (!tenant.grant.rules.has_denials()) return address;
  return {address, container.addresses.Has(address)
                       ? container.addresses.OtherThan(address)
                       : runtime_.host().OtherAddress(tenant.id, address)};
}

bool Firewall::Admits(const Container& container, const Gid& own_address, const Gid& peer_address,
                      const std::optional<Admission>& admission) const {
  const Rules& rules = container.tenant->grant.rules;
  const Party own = PartyAt(container, own_address);
  const Party peer = PartyAt(container, peer_address);
  if (!admission) return rules.AllowsConnection(own, peer);
  const auto& [port, started_here, outside] = *admission;
  if (!outside) return started_here ? rules.Allows(own, peer, port) : rules.Allows(peer, own, port);
  const OutsideAccess& access = container.grant.outside;
  return started_here ? access.AllowsCall(peer_address, port)
                      : access.AllowsCaller(peer_address, port);
}

Verdict Firewall::AdmitConnection(QueuePair& qp, const abi::QpAttributes& wanted) const {
  Container& container = *qp.context->container;
  const std::optional<Gid> source = container.addresses.At(wanted.path.source_index);
  if (!source) return Refusal{EINVAL, "that GID is empty; use sgid_index 0 or 1"};
  const Gid peer = wanted.path.destination.Address();
  CmId* id = FindIntroducer(container, peer, wanted.peer_qpn);
  const std::optional<Admission> admission =
      id == nullptr ? std::nullopt : std::optional(id->admission);
  if (!Admits(container, *source, peer, admission)) {
    ++container.traffic.denials;
    return Refusal{
        EACCES,
        "the tenant's rules deny this connection; `freeflow explain FROM TO` names the rule"};
  }
  if (admission && admission->outside) {
    if (qp.creation.type != QpType::kRc || id->outside_user.value_or(qp.qpn) != qp.qpn)
      return Refusal{EACCES, "a host outside FreeFlow talks to one RC QP; connect again for more"};
    id->outside_user = qp.qpn;
  }
  qp.link.admission = admission;
  return {};
}

bool Firewall::AdmitDatagram(Container& container, const Gid& from, const Gid& to,
                             Port port) const {
  const Rules& rules = container.tenant->grant.rules;
  if (rules.empty() || rules.Allows(PartyAt(container, from), PartyAt(container, to), port))
    return true;
  ++container.traffic.denials;
  return false;
}

}  // namespace freeflow
