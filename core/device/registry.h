// Owns a shard's objects, and finds them by their names.
//
//   Tenant ← Container ← Context (one open device) → PD, MR, CQ, QP…
#pragma once

#include <map>
#include <optional>
#include <ranges>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/device/context.h"
#include "core/runtime/runtime.h"
#include "core/types/find.h"

namespace freeflow {

class Registry {
 public:
  explicit Registry(Runtime& runtime);

  // Makes its tenant too, if it is the first.
  Container& AddContainer(ContainerId id, TenantId tenant, const Addresses& addresses);
  // Erases its tenant too, if it was the last. It has no context.
  void EraseContainer(Container& container);
  Context& AddContext(Container& container, ContextId id, Rail& rail);
  void EraseContext(Context& context);
  // Gives the QP a flow and, unless it has inherited one, a number.
  void AddQp(QueuePair& qp, std::optional<VirtualQpn> inherited);
  void RemoveQp(const QueuePair& qp);

  Tenant& TenantAt(TenantId id) { return tenants_.at(id); }
  Container& ContainerAt(ContainerId id) { return containers_.at(id); }
  Context& ContextAt(ContextId id) { return contexts_.at(id); }
  auto contexts() { return std::views::values(contexts_); }
  // By FlowId, with null for a flow that is free.
  std::span<QueuePair* const> flows() const { return flows_; }
  size_t CountQps() const { return qps_.size(); }

  // Each of these is null if there is no such object.
  Tenant* FindTenant(TenantId id) { return Find(tenants_, id); }
  Container* FindContainer(ContainerId id) { return Find(containers_, id); }
  Context* FindContext(ContextId id) { return Find(contexts_, id); }
  QueuePair* QpOf(FlowId flow) const { return flows_[Raw(flow)]; }
  QueuePair* FindQp(TenantId tenant, const peer::QpName& name) const;
  // The QP at this end of a connection that `from` describes, if the QP agrees.
  QueuePair* FindConnected(NodeId from, const peer::Connection& connection) const;

  // While a container migrates to or from here, peers that ask for its addresses are told to wait.
  void SetAbsent(const Container& container, Time until);
  bool IsAbsent(TenantId tenant, const Gid& address) const;
  void ForgetExpiredAbsences();

 private:
  VirtualQpn NewQpn();
  FlowId NewFlow(QueuePair& qp);

  Runtime& runtime_;
  std::map<TenantId, Tenant> tenants_;
  std::map<ContainerId, Container> containers_;
  std::map<ContextId, Context> contexts_;
  // A new QP's number is unlike every other here, so that containers can come to share an address.
  // A QP that has migrated here keeps its own.
  std::unordered_multimap<VirtualQpn, QueuePair*> qps_;
  std::vector<QueuePair*> flows_;
  std::vector<FlowId> free_flows_;
  std::map<std::pair<TenantId, Gid>, Time> absent_until_;
};

}  // namespace freeflow
