#include "core/device/registry.h"

#include <algorithm>
#include <cassert>

namespace freeflow {

Registry::Registry(Runtime& runtime) : runtime_(runtime) {}

// Random, so that a peer of a destroyed QP is unlikely to find another under its number.
VirtualQpn Registry::NewQpn() {
  constexpr uint32_t kFirst = 0x100;    // the lowest are the management QPs'
  constexpr uint32_t kLast = 0xfffffe;  // the next means multicast
  for (;;) {
    const VirtualQpn qpn{kFirst +
                         static_cast<uint32_t>(runtime_.host().Random() % (kLast - kFirst + 1))};
    if (!qps_.contains(qpn)) return qpn;
  }
}

FlowId Registry::NewFlow(QueuePair& qp) {
  if (free_flows_.empty()) {
    free_flows_.push_back(FlowId{static_cast<uint32_t>(flows_.size())});
    flows_.push_back(nullptr);
  }
  const FlowId flow = free_flows_.back();
  free_flows_.pop_back();
  flows_[Raw(flow)] = &qp;
  runtime_.scheduler().AddFlow(flow, qp.context->container->id);
  return flow;
}

QueuePair* Registry::FindConnected(NodeId from, const peer::Connection& connection) const {
  QueuePair* qp = FindQp(connection.tenant, connection.to);
  if (qp == nullptr || qp->link.nonce == 0 || qp->link.IsOutside() ||
      qp->link.source != connection.to.address || ConnectionOf(*qp).to != connection.from)
    return nullptr;
  // A node speaks only for the addresses that it hosts now, or hosted when it was last heard from.
  if (qp->link.peer_node != from &&
      runtime_.host().Locate(connection.tenant, connection.from.address) != from) {
    return nullptr;
  }
  return qp;
}

Container& Registry::AddContainer(ContainerId id, TenantId tenant_id, const Addresses& addresses) {
  assert(!containers_.contains(id));
  Tenant& tenant = tenants_[tenant_id];
  tenant.id = tenant_id;
  if (!tenant.account) tenant.account = runtime_.host().AccountOf(tenant_id);
  Container& container = containers_[id] = {id, &tenant, addresses, addresses.Primary()};
  tenant.containers.push_back(&container);
  for (const std::optional<Gid>& address : {addresses.ipv4, addresses.ipv6}) {
    const auto absent = address ? absent_until_.find({tenant_id, *address}) : absent_until_.end();
    if (absent != absent_until_.end() && absent->second != kNever) absent_until_.erase(absent);
  }
  return container;
}

void Registry::EraseContainer(Container& container) {
  Tenant& tenant = *container.tenant;
  std::erase(tenant.containers, &container);
  containers_.erase(ContainerId{container.id});
  if (tenant.containers.empty()) tenants_.erase(TenantId{tenant.id});
}

Context& Registry::AddContext(Container& container, ContextId id, Rail& rail) {
  assert(!contexts_.contains(id));
  ++container.usage.contexts;
  Context& context = contexts_[id];
  context.id = id;
  context.container = &container;
  context.rail = &rail;
  context.channels[abi::kAsyncChannel].handle = abi::kAsyncChannel;
  return context;
}

void Registry::EraseContext(Context& context) {
  --context.container->usage.contexts;
  contexts_.erase(ContextId{context.id});
}

void Registry::AddQp(QueuePair& qp, std::optional<VirtualQpn> inherited) {
  qp.qpn = inherited ? *inherited : NewQpn();
  qp.flow = NewFlow(qp);
  qps_.emplace(qp.qpn, &qp);
}

void Registry::RemoveQp(const QueuePair& qp) {
  flows_[Raw(qp.flow)] = nullptr;
  free_flows_.push_back(qp.flow);
  const auto [first, last] = qps_.equal_range(qp.qpn);
  qps_.erase(std::find_if(first, last, [&](const auto& entry) { return entry.second == &qp; }));
}

QueuePair* Registry::FindQp(TenantId tenant, const peer::QpName& name) const {
  // equal_range() would fetch the next node even when the first is the one.
  for (auto it = qps_.find(name.qpn); it != qps_.end() && it->first == name.qpn; ++it) {
    const Container& container = *it->second->context->container;
    if (container.tenant->id == tenant && container.addresses.Has(name.address)) return it->second;
  }
  return nullptr;
}

void Registry::SetAbsent(const Container& container, Time until) {
  for (const std::optional<Gid>& address : {container.addresses.ipv4, container.addresses.ipv6}) {
    if (address) absent_until_[{container.tenant->id, *address}] = until;
  }
}

bool Registry::IsAbsent(TenantId tenant, const Gid& address) const {
  const auto found = absent_until_.find({tenant, address});
  return found != absent_until_.end() && runtime_.now() < found->second;
}

void Registry::ForgetExpiredAbsences() {
  std::erase_if(absent_until_,
                [this](const auto& entry) { return entry.second <= runtime_.now(); });
}

}  // namespace freeflow
