#include "core/connection_guard.h"

#include "core/cm_calls.h"
#include "core/link.h"

namespace freeflow {
namespace {

void ReviewQps(ShardState& shard, const Tenant& tenant) {
  // Neighbouring QPs mostly join the same two addresses, and the rules may be many.
  std::optional<std::tuple<const Container*, Gid, Gid>> decided;
  bool allowed = false;
  for (QueuePair* qp : shard.flows) {
    // One that is away is judged when it resumes.
    if (qp == nullptr || !NamesPeer(*qp, qp->attributes) || qp->context->IsAway()) continue;
    Container& container = *qp->context->container;
    if (container.tenant != &tenant) continue;
    const peer::Connection connection = ConnectionOf(*qp);
    const std::pair ends(connection.from.address, connection.to.address);
    const std::optional<Admission>& admission = qp->link.admission;
    const std::tuple pair(&container, ends.first, ends.second);
    if (decided != pair || admission)
      allowed = Admits(shard, container, ends.first, ends.second, admission);
    decided = admission ? std::nullopt : std::optional(pair);
    if (allowed && container.addresses.Has(ends.first)) continue;
    container.traffic.denials += !allowed;
    // The peer's host may be cut off from the orchestrator, and so not know.
    if (qp->link.peer_node) {
      shard.Tell(*qp->link.peer_node, peer::Unlink{connection, qp->link.nonce, /*severed=*/true});
    }
    FailQp(shard, *qp, AsyncEvent::kQpFatal);
  }
}

void ReviewCalls(ShardState& shard, const Tenant& tenant) {
  for (auto next = shard.cm.calls.begin(); next != shard.cm.calls.end();) {
    CmId& id = *(next++)->second;
    const Container& container = *id.context->container;
    // Each datagram is judged as it goes.
    if (container.tenant != &tenant || (id.IsDatagram() && id.stage == CmId::Stage::kConnected))
      continue;
    Admission admission = id.admission;
    if (id.node == kOutside) admission.outside.emplace();  // it may not have answered yet
    const bool allowed = Admits(shard, container, id.view.own_gid, id.view.peer_gid, admission);
    if (allowed && container.addresses.Has(id.view.own_gid)) continue;
    BreakOff(shard, id,
             {.status = cm::reject_reason::kByProgram,
              .cause = allowed ? cm::Cause::kNone : cm::Cause::kRules});
  }
}

}  // namespace

Party PartyAt(const ShardState& shard, const Container& container, const Gid& address) {
  const Tenant& tenant = *container.tenant;
  if (!tenant.grant.rules.has_denials()) return address;
  return {address, container.addresses.Has(address) ? container.addresses.OtherThan(address)
                                                    : shard.host.OtherAddress(tenant.id, address)};
}

bool Admits(const ShardState& shard, const Container& container, const Gid& own_address,
            const Gid& peer_address, const std::optional<Admission>& admission) {
  const Rules& rules = container.tenant->grant.rules;
  const Party own = PartyAt(shard, container, own_address);
  const Party peer = PartyAt(shard, container, peer_address);
  if (!admission) return rules.AllowsConnection(own, peer);
  const auto& [port, started_here, outside] = *admission;
  if (!outside) return started_here ? rules.Allows(own, peer, port) : rules.Allows(peer, own, port);
  const OutsideAccess& access = container.grant.outside;
  return started_here ? access.AllowsCall(peer_address, port)
                      : access.AllowsCaller(peer_address, port);
}

Verdict AdmitConnection(const ShardState& shard, QueuePair& qp, const abi::QpAttributes& wanted) {
  Container& container = *qp.context->container;
  const std::optional<Gid> source = container.addresses.At(wanted.path.source_index);
  if (!source) return Refusal{EINVAL, "that GID is empty; use sgid_index 0 or 1"};
  const Gid peer = wanted.path.destination.Address();
  CmId* id = FindIntroducer(container, peer, wanted.peer_qpn);
  const std::optional<Admission> admission =
      id == nullptr ? std::nullopt : std::optional(id->admission);
  if (!Admits(shard, container, *source, peer, admission)) {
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
  return std::nullopt;
}

void ReviewConnections(ShardState& shard, const Tenant& tenant) {
  ReviewQps(shard, tenant);
  ReviewCalls(shard, tenant);
}

}  // namespace freeflow
