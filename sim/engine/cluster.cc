#include "sim/engine/cluster.h"

#include <algorithm>
#include <set>

#include "ffo/base/names/names.h"

namespace freeflow::sim {

Cluster::Cluster(const Scenario& scenario, Observer observer)
    : scenario(scenario),
      observer(std::move(observer)),
      network(scenario.topology, scenario.fabric, scenario.seed),
      hosts_(network.nodes()),
      residents_(network.nodes()) {
  for (const std::string& name : scenario.tenants) tenant_ids_.push_back(ffo::TenantIdOf(name));
  for (const Container& container : scenario.containers) {
    directory_[{tenant_ids_[container.tenant], container.address}] = NodeId{container.host};
    if (!hosts_[container.host])
      hosts_[container.host] = std::make_unique<SimulatedHost>(*this, container.host);
    const ContainerId id = Add(programs_.size(), container.host);
    programs_.emplace_back(host(container.host), id);
  }
  Apply(scenario.policy);
  RunEvents();
}

std::optional<NodeId> Cluster::Locate(TenantId tenant, const Gid& address) const {
  return LookUp(directory_, tenant, address);
}

Node Cluster::HostOf(uint32_t container) const {
  const Container& of = scenario.containers[container];
  return Raw(directory_.at({tenant_ids_[of.tenant], of.address}));
}

ContainerId Cluster::Add(uint32_t container, Node node) {
  const Container& added = scenario.containers[container];
  const TenantId tenant = tenant_ids_[added.tenant];
  std::vector<NodeId>& nodes = nodes_of_[tenant];
  if (std::ranges::count(nodes, NodeId{node}) == 0) nodes.push_back(NodeId{node});
  const ContainerId id{next_id_++};
  residents_[node][id] = container;
  host(node).shard().AddContainer(id, tenant, Addresses::Of(added.address));
  return id;
}

ContainerId Cluster::Admit(uint32_t container, Node node) {
  const ContainerId id = Add(container, node);
  const Container& added = scenario.containers[container];
  const std::string& tenant = scenario.tenants[added.tenant];
  host(node).shard().Grant(tenant_ids_[added.tenant], terms_->OfTenant(tenant));
  host(node).shard().Grant(id, terms_->OfContainer(tenant, added.name));
  return id;
}

void Cluster::Evict(ContainerId id, Node node) {
  const uint32_t tenant = scenario.containers[residents_[node].extract(id).mapped()].tenant;
  host(node).shard().RemoveContainer(id);
  if (std::ranges::none_of(residents_[node], [&](const auto& resident) {
        return scenario.containers[resident.second].tenant == tenant;
      }))
    std::erase(nodes_of_[tenant_ids_[tenant]], NodeId{node});
}

void Cluster::Announce(uint32_t container, Node node) {
  const Container& migrated = scenario.containers[container];
  const TenantId tenant = tenant_ids_[migrated.tenant];
  directory_[{tenant, migrated.address}] = NodeId{node};
  for (const NodeId other : NodesOf(tenant))
    host(Raw(other)).Later([=, this] { host(Raw(other)).shard().OnDirectoryChanged(); });
}

void Cluster::Grant(Node node, const ffo::PolicyGrants& terms) {
  Shard& shard = host(node).shard();
  shard.SetLinkLimit(terms.LimitOfHost(HostName(node)));
  std::set<uint32_t> tenants;
  for (const auto& [id, index] : residents_[node])
    tenants.insert(scenario.containers[index].tenant);
  for (const uint32_t tenant : tenants)
    shard.Grant(tenant_ids_[tenant], terms.OfTenant(scenario.tenants[tenant]));
  for (const auto& [id, index] : residents_[node]) {
    const Container& container = scenario.containers[index];
    shard.Grant(id, terms.OfContainer(scenario.tenants[container.tenant], container.name));
  }
}

void Cluster::Apply(const records::Policy& policy) {
  const auto terms = std::make_shared<ffo::PolicyGrants>();
  terms->SetPolicy(policy, {});
  terms_ = terms;
  for (Node node = 0; node < hosts_.size(); ++node) {
    if (hosts_[node]) host(node).Later([=, this] { Grant(node, *terms); });
  }
}

void Cluster::Apply(const LinkChange& change) {
  for (const uint32_t link : change.links) {
    if (change.up) network.SetLinkUp(link, *change.up);
    if (change.loss) network.SetLoss(link, *change.loss);
  }
}

void Cluster::RunEvents() {
  for (; next_event_ < scenario.events.size(); ++next_event_) {
    const Event& event = scenario.events[next_event_];
    if (event.at > network.clock.now()) return events_.Set(event.at);
    std::visit([this](const auto& change) { Apply(change); }, event.change);
  }
}

}  // namespace freeflow::sim
