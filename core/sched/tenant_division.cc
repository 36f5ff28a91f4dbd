#include "core/sched/tenant_division.h"

#include <algorithm>
#include <map>

namespace freeflow {

std::vector<double> DivideAmongTenants(double whole, std::span<const Sharer> sharers) {
  struct Branch {
    std::vector<Claimant> claimants;
    std::vector<size_t> indices;
  };
  std::map<TenantId, std::map<std::pair<NodeId, ContainerId>, Branch>> tree;
  for (size_t i = 0; i < sharers.size(); ++i) {
    Branch& branch = tree[sharers[i].tenant][sharers[i].container];
    branch.claimants.push_back({.most = sharers[i].most});
    branch.indices.push_back(i);
  }
  const auto over = [](Claimant parent, std::span<const Claimant> children) {
    Claimant all{.most = 0};
    for (const Claimant& child : children) {
      all.least += std::min(child.least, child.most);
      all.most += child.most;
    }
    return Claimant{parent.weight, std::max(parent.least, all.least),
                    std::min(parent.most, all.most)};
  };
  std::vector<Claimant> tenants;
  std::vector<std::vector<Claimant>> containers;
  for (const auto& [tenant, branches] : tree) {
    containers.emplace_back();
    for (const auto& [container, branch] : branches)
      containers.back().push_back(
          over(sharers[branch.indices.front()].of_container, branch.claimants));
    tenants.push_back(
        over(sharers[branches.begin()->second.indices.front()].of_tenant, containers.back()));
  }

  std::vector<double> parts(sharers.size());
  const std::vector<double> of_tenants = Divide(whole, tenants);
  for (size_t t = 0; const auto& [tenant, branches] : tree) {
    const std::vector<double> of_containers = Divide(of_tenants[t], containers[t]);
    ++t;
    for (size_t c = 0; const auto& [container, branch] : branches) {
      for (size_t k = 0; const double part : Divide(of_containers[c++], branch.claimants))
        parts[branch.indices[k++]] = part;
    }
  }
  return parts;
}

}  // namespace freeflow
