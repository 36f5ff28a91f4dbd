#include "ffo/daemon/placement.h"

#include "ffo/base/names/names.h"
#include "ffo/base/names/node_address.h"
#include "ffo/daemon/keys.h"

namespace freeflow::ffo {
namespace {

constexpr Prefix kDefaultSubnet{Gid::FromIpv4(0x0a000000), 16};
constexpr int kDefaultIpv6Length = 64;
constexpr uint32_t kMaxVni = 0xffffff;

std::string OnHost(const ClusterState& cluster, uint64_t node) {
  const std::string& record = cluster.At(keys::OfNode(keys::kHosts, NodeId{node})).value;
  return NodeId{node} == kLoneNode ? "" : " on the host " + Decoded<records::Host>(record).name();
}

// A try that seemed to fail may have taken one already.
Result<Prefix> NextFree(const ClusterState& cluster, const records::Container& container,
                        const Prefix& subnet) {
  const Subnet range = subnet.subnet();
  const auto earlier = Decoded<records::Container>(
      cluster.At(keys::OfContainer(container.tenant(), container.name())).value);
  for (const records::Subnet& address : earlier.addresses()) {
    if (earlier.id() == container.id() && range.Contains(GidOf(address.address())))
      return PrefixOf(address);
  }
  for (Subnet::Number number = range.first() + 1; number < range.last(); ++number) {
    const Gid address = Subnet::AddressAt(number);
    if (cluster.At(keys::OfAddress(container.tenant(), address)).revision == 0)
      return Prefix{address, subnet.length};
  }
  return Failure{
      fmt::format("tenant {} has no free address in {}; stop a container, or widen its `subnet`",
                  container.tenant(), subnet.Format())};
}

Result<> Fit(Prefix& address, const std::vector<Prefix>& subnets, const std::string& tenant) {
  const auto home = std::ranges::find_if(
      subnets, [&](const Prefix& subnet) { return subnet.subnet().Contains(address.address); });
  if (home == subnets.end() && !subnets.empty()) {
    return Failure{fmt::format(
        "{} is outside the subnet of tenant {}, {}; pick one inside, or use --ip auto",
        FormatAddress(address.address), tenant,
        (subnets.front().longest() == address.longest() ? subnets.front() : subnets.back())
            .Format())};
  }
  if (address.length == 0)
    address.length = home != subnets.end()      ? home->length
                     : address.address.IsIpv4() ? kDefaultSubnet.length
                                                : kDefaultIpv6Length;
  if (address.SuitsAContainer()) return {};
  return Failure{address.Format() +
                 " is a loopback, link-local, multicast, broadcast or reserved address; use "
                 "one such as 10.0.0.1"};
}

Result<> ChooseAddresses(const ClusterState& cluster, const records::TenantPolicy* tenant,
                         records::Container& container) {
  std::vector<Prefix> subnets;
  if (tenant != nullptr)
    std::ranges::transform(tenant->subnets(), std::back_inserter(subnets), PrefixOf);
  std::map<int, Prefix> chosen;  // by family
  bool automatic = false;
  for (const records::Subnet& given : container.addresses()) {
    Prefix address = PrefixOf(given);
    automatic = automatic || address.address == Gid{};
    if (address.address == Gid{}) continue;
    RETURN_IF_ERROR(Fit(address, subnets, container.tenant()));
    if (!chosen.emplace(address.longest(), address).second)
      return Failure{"a container has one IPv4 and one IPv6 address at most"};
  }
  if (subnets.empty()) subnets = {kDefaultSubnet};
  for (const Prefix& subnet : subnets) {
    if (!automatic || chosen.contains(subnet.longest())) continue;
    const Result<Prefix> address = NextFree(cluster, container, subnet);
    if (!address) return address.error();
    chosen[subnet.longest()] = *address;
  }
  container.clear_addresses();
  for (const auto& [family, address] : chosen) *container.add_addresses() = RecordOf(address);
  return {};
}

// It starts from a hash, so that a number that has just been freed seldom goes to another tenant.
uint32_t ChooseVni(const ClusterState& cluster, const std::string& tenant) {
  uint32_t vni = Decoded<records::Network>(cluster.At(keys::kTenants + tenant).value).vni();
  if (vni != 0) return vni;
  for (vni = Raw(TenantIdOf(tenant)) % kMaxVni + 1; cluster.At(keys::OfNetwork(vni)).revision != 0;)
    vni = vni % kMaxVni + 1;
  return vni;
}

Result<> CheckFree(const ClusterState& cluster, const records::Container& container) {
  const auto namesake = Decoded<records::Container>(
      cluster.At(keys::OfContainer(container.tenant(), container.name())).value);
  if (!namesake.id().empty() && namesake.id() != container.id()) {
    return Failure{fmt::format("tenant {} has a container named {}{}; pick another --name",
                               container.tenant(), container.name(),
                               OnHost(cluster, namesake.node()))};
  }
  for (const records::Subnet& address : container.addresses()) {
    const Gid gid = GidOf(address.address());
    const auto holder =
        Decoded<records::Holder>(cluster.At(keys::OfAddress(container.tenant(), gid)).value);
    if (holder.node() == 0 ||
        (holder.node() == container.node() &&
         holder.container() == (container.own_network() ? container.id() : "")))
      continue;
    return Failure{
        fmt::format("a container of tenant {}{} has the address {}; pick another --ip or --tenant",
                    container.tenant(), OnHost(cluster, holder.node()), FormatAddress(gid))};
  }
  return {};
}

}  // namespace

std::map<std::string, std::string> EntriesOf(const records::Container& container) {
  const std::string& tenant = container.tenant();
  std::map<std::string, std::string> entries = {
      {keys::OfContainer(tenant, container.name()), container.SerializeAsString()}};
  records::Holder holder;
  holder.set_node(container.node());
  if (container.own_network()) holder.set_container(container.id());
  for (const records::Subnet& address : container.addresses()) {
    const Gid gid = GidOf(address.address());
    if (const std::optional<Gid> other = AddressesOf(container).OtherThan(gid))
      holder.set_other_address(BytesOf(*other));
    // Every host has this one.
    if (gid != kLoopback) entries[keys::OfAddress(tenant, gid)] = holder.SerializeAsString();
  }
  if (container.vni() == 0) return entries;
  records::Network network;
  network.set_vni(container.vni());
  entries[keys::kTenants + tenant] = network.SerializeAsString();
  entries[keys::OfNetwork(container.vni())] = tenant;
  return entries;
}

Result<Transaction> PlanClaim(const ClusterState& cluster, records::Container& container) {
  if (cluster.has_lost_policy()) return Failure{kPolicyIsLost};
  const records::TenantPolicy* tenant = FindNamed(cluster.policy().tenants(), container.tenant());
  if (tenant == nullptr && !cluster.policy().admits_unknown_tenants()) {
    return Failure{fmt::format(
        "the policy has no tenant {}; pick one with --tenant, or add it with `freeflow apply`",
        container.tenant())};
  }
  if (container.own_network()) {
    RETURN_IF_ERROR(ChooseAddresses(cluster, tenant, container));
  }
  const bool spans_hosts = container.own_network() && NodeId{container.node()} != kLoneNode;
  container.set_vni(spans_hosts ? ChooseVni(cluster, container.tenant()) : 0);
  RETURN_IF_ERROR(CheckFree(cluster, container));

  Transaction transaction{{cluster.AsItIs(keys::kPolicy)}};
  for (const auto& [key, value] : EntriesOf(container)) {
    transaction.conditions.push_back(cluster.AsItIs(key));
    if (cluster.At(key).value != value) transaction.writes.push_back({key, value});
  }
  return transaction;
}

}  // namespace freeflow::ffo
