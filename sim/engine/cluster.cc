#include "sim/engine/cluster.h"

#include <algorithm>

#include "ffo/names.h"
#include "ffr/cluster/entitlements.h"

namespace freeflow::sim {

Cluster::Cluster(const Scenario& scenario, Observer observer)
    : scenario(scenario),
      observer(std::move(observer)),
      network(scenario.topology, scenario.fabric, scenario.seed),
      hosts_(network.nodes()) {
  for (const std::string& name : scenario.tenants) tenant_ids_.push_back(ffo::TenantIdOf(name));
  for (const Container& container : scenario.containers) {
    const TenantId tenant = tenant_ids_[container.tenant];
    const NodeId node{container.host};
    directory_[{tenant, container.address}] = node;
    if (std::ranges::count(nodes_of_[tenant], node) == 0) nodes_of_[tenant].push_back(node);
    if (!hosts_[container.host])
      hosts_[container.host] = std::make_unique<SimulatedHost>(*this, container.host);
    const ContainerId id{programs_.size()};
    host(container.host).shard().AddContainer(id, tenant, Addresses::Of(container.address));
    programs_.emplace_back(host(container.host), id);
  }
  Apply(scenario.policy);
  RunEvents();
}

std::optional<NodeId> Cluster::Locate(TenantId tenant, const Gid& address) const {
  const auto found = directory_.find({tenant, address});
  return found == directory_.end() ? std::nullopt : std::optional(found->second);
}

void Cluster::Apply(const records::Policy& policy) {
  const auto terms = std::make_shared<router::Entitlements>();
  terms->SetPolicy(policy);
  const auto tell = [&](Node node, const std::function<void(Shard&)>& grant) {
    host(node).Later([=, this] { grant(host(node).shard()); });
  };
  for (Node node = 0; node < hosts_.size(); ++node) {
    if (hosts_[node])
      tell(node, [=](Shard& shard) { shard.SetLinkLimit(terms->LimitOfHost(HostName(node))); });
  }
  for (size_t i = 0; i < tenant_ids_.size(); ++i) {
    for (const NodeId node : NodesOf(tenant_ids_[i]))
      tell(Raw(node), [=, this](Shard& shard) {
        shard.Grant(tenant_ids_[i], terms->OfTenant(scenario.tenants[i]));
      });
  }
  for (size_t i = 0; i < scenario.containers.size(); ++i) {
    const Container& container = scenario.containers[i];
    tell(container.host, [=, this, &container](Shard& shard) {
      shard.Grant(ContainerId{i},
                  terms->OfContainer(scenario.tenants[container.tenant], container.name));
    });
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
