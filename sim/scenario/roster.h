// Adds flows to a scenario, with the tenants, containers and connections that they need.
// A failure's message names no file.
#pragma once

#include <map>
#include <string>
#include <tuple>
#include <unordered_map>

#include "backends/sim/fabric/routes.h"
#include "sim/field/flow_file.h"
#include "sim/scenario/scenario.h"

namespace freeflow::sim {

// Whose a connection is. `$from` in either name stands for the posting host's number, and `$flow`
// for the connection's in its workload.
struct Owner {
  std::string tenant = "default";
  std::string container = "main";
  roce::Lane lane = roce::kUsualLane;
};

class Roster {
 public:
  // The scenario has its topology and its first policy.
  explicit Roster(Scenario& scenario);

  Scenario& scenario() { return scenario_; }
  uint64_t BitsOf(Node host) const;
  Result<> CheckHost(uint64_t node) const;
  bool ShareServer(Node one, Node other) const { return !InnerPaths(one, other).empty(); }

  // What is added from now on is its.
  void BeginWorkload(const Workload& workload);
  // The one that posts on the next connection from that host.
  Result<uint32_t> ContainerOf(const Owner& owner, Node host);
  Result<uint32_t> Connect(const Owner& owner, Node from, Node to, uint16_t port = kDefaultPort);
  // Returns its index.
  Result<uint32_t> AddFlow(uint32_t connection, uint64_t bytes, Picos start);
  // It starts when that one has finished, which no other follows.
  Result<uint32_t> AddFollower(uint32_t connection, uint64_t bytes, uint32_t leader);
  // After the last workload: the containers that copy memory between those hosts.
  Result<> AddCopiers(Node from, Node to);
  // After the last migration. A container that migrates cannot share memory with its neighbours.
  Result<> KeepMigrantsOffInnerLinks();

 private:
  struct Tenant {
    uint32_t index;
    Subnet subnet;
    Subnet::Number last_address;
  };

  std::vector<InnerPath> InnerPaths(Node from, Node to) const;
  Result<> CheckPair(Node from, Node to);
  Result<Tenant*> FindTenant(const std::string& name);
  Result<uint32_t> FindContainer(Tenant& tenant, const std::string& name, Node host);

  Scenario& scenario_;
  roce::Routes routes_;
  std::vector<std::vector<uint32_t>> inner_links_;  // by host
  std::map<std::string, Tenant> tenants_;
  std::map<std::tuple<uint32_t, Node, std::string>, uint32_t> containers_;
  std::unordered_map<uint64_t, uint32_t> connections_of_pairs_;
  size_t first_connection_ = 0;  // of this workload
};

}  // namespace freeflow::sim
