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

bool Firewall::Allows(const Container& container, const Gid& from, const Gid& to, Protocol protocol,
                      Port port) const {
  const Tenant& tenant = *container.tenant;
  if (!tenant.grant.rules.Allows(PartyAt(container, from), PartyAt(container, to), port))
    return false;
  return tenant.grant.profiles == Profiles::kUnused ||
         FindIsolation(runtime_.host().ProfilesAt(tenant.id, from),
                       runtime_.host().ProfilesAt(tenant.id, to), protocol, port)
             .empty();
}

bool Firewall::Admits(const Container& container, const Gid& own, const Gid& peer,
                      const std::optional<Admission>& admission, Protocol protocol) const {
  const auto allows = [&](bool outwards, Port port) {
    return Allows(container, outwards ? own : peer, outwards ? peer : own, protocol, port);
  };
  // Neither of two QPs is the one that starts, so either direction is enough.
  if (!admission) return allows(true, {}) || allows(false, {});
  const auto& [port, started_here, outside] = *admission;
  if (!outside) return allows(started_here, port);
  const OutsideAccess& access = container.grant.outside;
  return started_here ? access.AllowsCall(peer, port) : access.AllowsCaller(peer, port);
}

bool Firewall::Knows(const Container& container, const Gid& own, const Gid& peer) const {
  const Tenant& tenant = *container.tenant;
  return tenant.grant.profiles == Profiles::kUnused ||
         (!runtime_.host().ProfilesAt(tenant.id, own).empty() &&
          !runtime_.host().ProfilesAt(tenant.id, peer).empty());
}

bool Firewall::MustWait(const Container& container, const Gid& own, const Gid& peer) const {
  return container.tenant->grant.profiles == Profiles::kStale || !Knows(container, own, peer);
}

Verdict Firewall::AdmitConnection(QueuePair& qp, const abi::QpAttributes& wanted) const {
  Container& container = *qp.context->container;
  const Gid source = container.addresses.At(wanted.path.source_index);
  const Gid peer = wanted.path.destination.Address();
  CmId* id = FindIntroducer(container, peer, wanted.peer_qpn);
  const std::optional<Admission> admission =
      id == nullptr ? std::nullopt : std::optional(id->admission);
  if (!Admits(container, source, peer, admission)) {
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
  if (container.tenant->grant.allows_all()) return true;
  if (!Knows(container, from, to)) return false;
  if (Allows(container, from, to, Protocol::kUdp, port)) return true;
  ++container.traffic.denials;
  return false;
}

}  // namespace freeflow
