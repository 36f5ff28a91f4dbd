#include "sim/scenario/roster.h"

#include <fmt/format.h>

#include <set>

#include "ffo/base/names/names.h"

namespace freeflow::sim {
namespace {

constexpr size_t kMaxTenants = 4096;
constexpr size_t kMaxContainers = 131072;
constexpr uint32_t kFirstSourcePort = 10000;

std::string Fill(std::string name, Node from, size_t flow) {
  for (const auto& [mark, number] :
       {std::pair<std::string_view, size_t>{"$from", from}, {"$flow", flow}}) {
    for (size_t at = name.find(mark); at != std::string::npos; at = name.find(mark))
      name.replace(at, mark.size(), std::to_string(number));
  }
  return name;
}

Failure TooMany(std::string_view what, size_t most) {
  return {fmt::format("the scenario has more than {} {}, the limit; make it smaller", most, what)};
}

}  // namespace

Roster::Roster(Scenario& scenario)
    : scenario_(scenario),
      routes_(scenario.topology),
      inner_links_(scenario.topology.is_switch.size()) {
  for (uint32_t i = 0; const roce::Link& link : scenario.topology.inner_links)
    inner_links_[link.a].push_back(i++);
}

std::vector<InnerPath> Roster::InnerPaths(Node from, Node to) const {
  const std::vector<roce::Link>& links = scenario_.topology.inner_links;
  std::vector<InnerPath> paths;
  for (const uint32_t up : inner_links_[from]) {
    for (const uint32_t down : inner_links_[to]) {
      if (from != to && links[up].b == links[down].b) paths.push_back({up, down});
    }
  }
  return paths;
}

uint64_t Roster::BitsOf(Node host) const {
  uint64_t bits = 0;
  for (const roce::Routes::Exit& exit : routes_.ExitsOf(host))
    bits += scenario_.topology.links[exit.link].bits;
  return bits;
}

void Roster::BeginWorkload(const Workload& workload) {
  scenario_.workloads.push_back(workload);
  first_connection_ = scenario_.connections.size();
}

Result<> Roster::CheckHost(uint64_t node) const {
  const std::vector<bool>& is_switch = scenario_.topology.is_switch;
  if (node >= is_switch.size())
    return Failure{
        fmt::format("there is no node {}; the topology has 0 to {}", node, is_switch.size() - 1)};
  if (is_switch[node]) return Failure{fmt::format("node {} is a switch; name a host", node)};
  return {};
}

Result<> Roster::CheckPair(Node from, Node to) {
  if (from == to ? BitsOf(from) != 0 : routes_.NextPort(from, to, 0).has_value()) return {};
  return Failure{fmt::format(
      "no path leads from host {} to host {}; add links, and mind that only switches forward", from,
      to)};
}

Result<Roster::Tenant*> Roster::FindTenant(const std::string& name) {
  if (const auto known = tenants_.find(name); known != tenants_.end()) return &known->second;
  RETURN_IF_ERROR(ffo::CheckName("tenant", name));
  if (tenants_.size() == kMaxTenants) return TooMany("tenants", kMaxTenants);
  const records::TenantPolicy* named = ffo::FindNamed(scenario_.policy.tenants(), name);
  if (named == nullptr && !scenario_.policy.admits_unknown_tenants())
    return Failure{
        fmt::format("the policy has no tenant {}; add it there, or `unknown_tenants: allow`",
                    ffo::Quoted(name))};
  const Subnet subnet = named == nullptr || named->subnets().empty()
                            ? ffo::Prefix{Gid::FromIpv4(0x0a000000), 8}.subnet()
                            : ffo::PrefixOf(named->subnets(0)).subnet();
  scenario_.tenants.push_back(name);
  return &(tenants_[name] = {static_cast<uint32_t>(scenario_.tenants.size() - 1), subnet,
                             subnet.first()});
}

Result<uint32_t> Roster::FindContainer(Tenant& tenant, const std::string& name, Node host) {
  const auto [entry, is_new] =
      containers_.try_emplace({tenant.index, host, name}, scenario_.containers.size());
  if (!is_new) return entry->second;
  RETURN_IF_ERROR(ffo::CheckName("container", name));
  if (containers_.size() > kMaxContainers) return TooMany("containers", kMaxContainers);
  if (++tenant.last_address >= tenant.subnet.last())
    return Failure{fmt::format("the subnet of tenant {} has no address left; make it larger",
                               ffo::Quoted(scenario_.tenants[tenant.index]))};
  scenario_.containers.push_back(
      {tenant.index, name, host, Subnet::AddressAt(tenant.last_address)});
  return entry->second;
}

Result<uint32_t> Roster::ContainerOf(const Owner& owner, Node host) {
  const size_t number = scenario_.connections.size() - first_connection_;
  const Result<Tenant*> tenant = FindTenant(Fill(owner.tenant, host, number));
  if (!tenant) return tenant.error();
  return FindContainer(**tenant, Fill(owner.container, host, number), host);
}

Result<uint32_t> Roster::Connect(const Owner& owner, Node from, Node to, uint16_t port) {
  const auto index = static_cast<uint32_t>(scenario_.connections.size());
  if (index == kMaxFlows) return TooMany("flows", kMaxFlows);
  for (const Node node : {from, to}) {
    RETURN_IF_ERROR(CheckHost(node));
  }
  const bool uses_tcp = scenario_.workloads.back().uses_tcp;
  if (uses_tcp && from == to) return Failure{"TCP needs two hosts; name another as the receiver"};
  const std::vector<InnerPath> inner = uses_tcp ? std::vector<InnerPath>() : InnerPaths(from, to);
  if (inner.empty()) RETURN_IF_ERROR(CheckPair(from, to));
  Result<uint32_t> sender = ContainerOf(owner, from);
  if (!sender) return sender;
  const Container posting = scenario_.containers[*sender];
  Result<uint32_t> receiver =
      FindContainer(tenants_.at(scenario_.tenants[posting.tenant]), posting.name, to);
  if (!receiver) return receiver;
  const uint32_t earlier = connections_of_pairs_[uint64_t{from} << 32 | to]++;
  scenario_.connections.push_back(
      {.workload = static_cast<uint32_t>(scenario_.workloads.size() - 1),
       .from = *sender,
       .to = *receiver,
       .source_port = static_cast<uint16_t>(kFirstSourcePort + earlier),
       .port = port,
       .lane = owner.lane,
       .inner = inner.empty() ? std::nullopt : std::optional(inner[earlier % inner.size()])});
  return index;
}

Result<> Roster::KeepMigrantsOffInnerLinks() {
  std::set<uint32_t> moved;
  std::set<Node> drained;
  for (const Relocation& relocation : scenario_.relocations)
    relocation.container ? moved.insert(*relocation.container) : drained.insert(relocation.from);
  const auto host_of = [this](uint32_t container) { return scenario_.containers[container].host; };
  const auto migrates = [&](uint32_t container) {
    return moved.contains(container) || drained.contains(host_of(container));
  };
  for (Connection& connection : scenario_.connections) {
    if (!connection.inner || !(migrates(connection.from) || migrates(connection.to))) continue;
    connection.inner.reset();
    RETURN_IF_ERROR(CheckPair(host_of(connection.from), host_of(connection.to)));
  }
  return {};
}

Result<> Roster::AddCopiers(Node from, Node to) {
  // A route is worked out for each destination, and a drain has many targets.
  if (!CheckPair(to, from)) return CheckPair(from, to);
  const Result<Tenant*> tenant = FindTenant(std::string(kCopyTenant));
  if (!tenant) return tenant.error();
  for (const Node host : {from, to}) {
    const Result<uint32_t> container = FindContainer(**tenant, Owner().container, host);
    if (!container) return container.error();
    scenario_.copiers[host] = *container;
  }
  return {};
}

Result<uint32_t> Roster::AddFlow(uint32_t connection, uint64_t bytes, Picos start) {
  if (scenario_.flows.size() == kMaxFlows) return TooMany("flows", kMaxFlows);
  Connection& carrier = scenario_.connections[connection];
  ++carrier.flows;
  carrier.message_bytes = std::clamp<uint64_t>(bytes, std::max(carrier.message_bytes, 1U),
                                               scenario_.workloads.back().message_bytes);
  scenario_.flows.push_back({connection, bytes, start});
  return static_cast<uint32_t>(scenario_.flows.size() - 1);
}

Result<uint32_t> Roster::AddFollower(uint32_t connection, uint64_t bytes, uint32_t leader) {
  Result<uint32_t> flow = AddFlow(connection, bytes, kNoTime);
  if (flow) scenario_.flows[scenario_.flows[leader].next = *flow].waits = 1;
  return flow;
}

}  // namespace freeflow::sim
