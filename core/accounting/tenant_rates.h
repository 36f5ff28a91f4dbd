// Holds a tenant to its limit across the cluster, with no help from the orchestrator.
//
// While a tenant with a limit sends, its nodes tell each other at intervals what they have sent and
// would like to. Each then allows itself what a max-min division would give it if it wanted
// everything, so nothing is set aside for a node that has no use for it. Reports come late, so all
// nodes also count what the tenant has sent beyond the limit, and lower it until that is repaid.
#pragma once

#include <vector>

#include "core/device/registry.h"
#include "core/runtime/runtime.h"

namespace freeflow {

class TenantRates {
 public:
  TenantRates(Runtime& runtime, Registry& registry);

  // Hands the tenant's terms to the scheduler, with this node's part of the limit.
  void ApplyTerms(Tenant& tenant);
  // The tenant has a limit, and has had a turn.
  void CountAgainstLimit(Tenant& tenant, const Work& work);
  // The tenant's last container on this shard is going.
  void Remove(const Tenant& tenant);
  void OnMessage(NodeId from, const peer::Demand& message);

 private:
  Duration IntervalOf(const Tenant& tenant);
  std::vector<double> WantedElsewhere(const Tenant& tenant, uint64_t Limit::* measure);
  void Schedule(Tenant& tenant);
  peer::Demand TakeDemand(Tenant& tenant, double seconds);
  void Review(Tenant& tenant);

  Runtime& runtime_;
  Registry& registry_;
  Deadlines<TenantId> reviews_{runtime_.timers(),
                               [this](TenantId id) { Review(registry_.TenantAt(id)); }};
};

}  // namespace freeflow
