#include "ffo/daemon/daemon_metrics.h"

#include "ffo/base/service/page.h"
#include "ffo/daemon/keys.h"

namespace freeflow::ffo {
namespace {

void AddState(metrics::Page& page, View& view) {
  const View::Lock lock(view);
  const ClusterState& cluster = lock.cluster;
  const Revision policy = cluster.At(keys::kPolicy).revision;
  page.Gauge("freeflow_orchestrator_store_up",
             "1 if it follows the store's changes, and the store takes writes.")
      .Add(cluster.problem().empty() ? 1 : 0);
  page.Gauge("freeflow_orchestrator_policy_revision", "The store's revision of the policy.")
      .Add(static_cast<double>(policy));
  page.Gauge("freeflow_orchestrator_policy_enforced", "1 if this host's router has that policy.")
      .Add(lock.router.has_policy >= policy ? 1 : 0);
  page.Gauge("freeflow_orchestrator_hosts", "Hosts in the cluster.")
      .Add(static_cast<double>(std::ranges::distance(cluster.Under(keys::kHosts))));

  std::map<std::string, double> containers;
  for (const std::string& key : cluster.own_keys) {
    if (key.starts_with(keys::kContainers))
      ++containers[Decoded<records::Container>(cluster.At(key).value).tenant()];
  }
  page.Gauge("freeflow_orchestrator_containers", "Containers that are placed on this host.");
  for (const auto& [tenant, count] : containers) page.Add(count, {{"tenant", tenant}});

  page.Gauge("freeflow_orchestrator_tenant_rate_bytes_per_second",
             "The tenant's rate in the policy, for the whole cluster.");
  for (const records::TenantPolicy& tenant : cluster.policy().tenants()) {
    if (tenant.has_rate_bps())
      page.Add(static_cast<double>(tenant.rate_bps()) / 8, {{"tenant", tenant.name()}});
  }
}

}  // namespace

metrics::HttpServer::Routes RoutesOf(View& view, const Server& server) {
  return {.metrics = [&]() -> Result<std::string> {
            metrics::Page page;
            AddState(page, view);
            page.Counter("freeflow_orchestrator_requests_total", "Requests to its API, by outcome.")
                .Add(static_cast<double>(server.served()), {{"outcome", "served"}})
                .Add(static_cast<double>(server.refused()), {{"outcome", "refused"}});
            return page.Finish();
          },
          .health =
              [&] {
                const View::Lock not_stuck(view);
                return Result<>();
              },
          .readiness =
              [&] {
                const std::string problem = View::Lock(view).cluster.problem();
                return problem.empty() ? Result<>() : Failure{problem};
              }};
}

}  // namespace freeflow::ffo
