#include "ffo/client/records.h"

namespace freeflow::ffo {
namespace {

Subnet SubnetOf(bool given, const records::Subnet& record) {
  return given ? PrefixOf(record).subnet() : Subnet();
}

Subnets SubnetsOf(const google::protobuf::RepeatedPtrField<records::Subnet>& records) {
  std::vector<Subnet> subnets;
  for (const records::Subnet& record : records) subnets.push_back(PrefixOf(record).subnet());
  return Subnets(subnets);
}

PortRange RangeOf(const records::Ports& record) {
  return {static_cast<uint16_t>(record.first()), static_cast<uint16_t>(record.last())};
}

}  // namespace

Prefix PrefixOf(const records::Subnet& record) {
  Prefix prefix{GidOf(record.address())};
  prefix.length = static_cast<int>(std::min<uint32_t>(record.length(), prefix.longest()));
  return prefix;
}

records::Subnet RecordOf(const Prefix& prefix) {
  records::Subnet record;
  record.set_address(BytesOf(prefix.address));
  record.set_length(prefix.length);
  return record;
}

Addresses AddressesOf(const records::Container& container) {
  Addresses addresses;
  for (const records::Subnet& address : container.addresses())
    addresses.Set(GidOf(address.address()));
  return addresses;
}

records::Policy OpenPolicy() {
  records::Policy policy;
  policy.set_admits_unknown_tenants(true);
  return policy;
}

Result<> CheckSize(const records::Policy& policy) {
  if (policy.ByteSizeLong() <= size_t{1} << 20) return {};
  return Failure{
      "the policy takes more than 1 MiB to store, which is about 20,000 rules; use wider subnets"};
}

Rules RulesOf(const records::Policy& policy, const records::TenantPolicy* tenant) {
  if (tenant == nullptr)
    return policy.admits_unknown_tenants() ? Rules() : Rules(std::vector{Rule{.allow = false}});
  std::vector<Rule> rules;
  rules.reserve(tenant->rules_size());
  for (const records::Rule& rule : tenant->rules()) {
    rules.push_back({rule.allow(), SubnetsOf(rule.from()), SubnetsOf(rule.to()),
                     rule.has_ports() ? std::optional(RangeOf(rule.ports())) : std::nullopt});
  }
  return Rules(std::move(rules));
}

OutsideAccess OutsideAccessOf(const records::ContainerPolicy& container) {
  OutsideAccess access;
  for (const records::Outbound& entry : container.outbound()) {
    access.outbound.push_back({SubnetOf(entry.has_to(), entry.to()),
                               entry.has_ports() ? RangeOf(entry.ports()) : PortRange()});
  }
  for (const records::Published& entry : container.published()) {
    access.published.push_back({static_cast<uint16_t>(entry.port()),
                                static_cast<uint16_t>(entry.host_port()),
                                SubnetOf(entry.has_from(), entry.from())});
  }
  return access;
}

}  // namespace freeflow::ffo
