// A scenario's fabric, hosts and containers. It does the orchestrator's part: it knows where each
// address is, and hands out the policy.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "ffo/client/policy_grants.h"
#include "sim/engine/program.h"

namespace freeflow::sim {

class Cluster {
 public:
  struct Observer {
    std::function<void(uint64_t address, uint32_t bytes)> placed;  // as in roce::NicHooks
    std::function<void(uint64_t cookie)> completed;  // a task, for a CQ that was armed
  };

  Cluster(const Scenario& scenario, Observer observer);

  SimulatedHost& host(Node node) { return *hosts_[node]; }
  Program& program(uint32_t container) { return programs_[container]; }

  std::optional<NodeId> Locate(TenantId tenant, const Gid& address) const;
  std::span<const NodeId> NodesOf(TenantId tenant) const { return nodes_of_.at(tenant); }
  const Directory& directory() const { return directory_; }
  Node HostOf(uint32_t container) const;

  // For a migration, from a task of that host's: an empty copy of a container comes, and one goes.
  ContainerId Admit(uint32_t container, Node node);
  void Evict(ContainerId id, Node node);
  // Tells all routers that the container is on that host now.
  void Announce(uint32_t container, Node node);

  const Scenario& scenario;
  const Observer observer;
  roce::Network network;

 private:
  ContainerId Add(uint32_t container, Node node);
  void Grant(Node node, const ffo::PolicyGrants& terms);
  void Apply(const records::Policy& policy);
  void Apply(const LinkChange& change);
  void RunEvents();

  std::vector<std::unique_ptr<SimulatedHost>> hosts_;  // by node, for those that have containers
  std::vector<std::map<ContainerId, uint32_t>> residents_;  // by node, with their indices
  uint64_t next_id_ = 0;
  std::shared_ptr<const ffo::PolicyGrants> terms_;
  std::deque<Program> programs_;
  std::vector<TenantId> tenant_ids_;
  Directory directory_;
  std::map<TenantId, std::vector<NodeId>> nodes_of_;
  size_t next_event_ = 0;
  roce::Alarm events_{network.clock, [this] { RunEvents(); }};
};

}  // namespace freeflow::sim
