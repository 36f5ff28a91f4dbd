#include "core/connection_guard.h"

#include "core/link.h"

namespace freeflow {

Verdict CheckConnection(Container& container, const abi::Path& path) {
  const std::optional<Gid> source = container.addresses.At(path.source_index);
  if (!source) return Refusal{EINVAL, "that GID is empty; use sgid_index 0 or 1"};
  if (container.tenant->grant.rules.AllowsConnection(*source, path.destination.Address())) {
    return std::nullopt;
  }
  ++container.traffic.denials;
  return Refusal{
      EACCES, "the tenant's rules deny this connection; `freeflow explain FROM TO` names the rule"};
}

void ReviewConnections(ShardState& shard, const Tenant& tenant) {
  // Neighbouring QPs mostly join the same two addresses, and the rules may be many.
  std::optional<std::pair<Gid, Gid>> decided;
  bool allowed = false;
  for (QueuePair* qp : shard.flows) {
    if (qp == nullptr || !NamesPeer(*qp, qp->attributes)) continue;
    Container& container = *qp->context->container;
    if (container.tenant != &tenant) continue;
    const peer::Connection connection = ConnectionOf(*qp);
    const std::pair ends(connection.from.address, connection.to.address);
    if (decided != ends) allowed = tenant.grant.rules.AllowsConnection(ends.first, ends.second);
    decided = ends;
    if (allowed && container.addresses.Has(ends.first)) continue;
    container.traffic.denials += !allowed;
    // The peer's host may be cut off from the orchestrator, and so not know.
    if (qp->link.peer_node) {
      shard.Tell(*qp->link.peer_node, peer::Unlink{connection, qp->link.nonce, /*severed=*/true});
    }
    FailQp(shard, *qp, AsyncEvent::kQpFatal);
  }
}

}  // namespace freeflow
