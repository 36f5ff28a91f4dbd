#include "ffo/records.h"

namespace freeflow::ffo {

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

os::MaybeFailure CheckSize(const records::Policy& policy) {
  if (policy.ByteSizeLong() <= size_t{1} << 20) return std::nullopt;
  return os::Failure{
      "the policy takes more than 1 MiB to store, which is about 20,000 rules; use wider subnets"};
}

Rules RulesOf(const records::Policy& policy, const records::TenantPolicy* tenant) {
  if (tenant == nullptr)
    return policy.admits_unknown_tenants() ? Rules() : Rules(std::vector{Rule{.allow = false}});
  std::vector<Rule> rules;
  rules.reserve(tenant->rules_size());
  for (const records::Rule& rule : tenant->rules()) {
    rules.push_back({rule.allow(), rule.has_from() ? PrefixOf(rule.from()).subnet() : Subnet(),
                     rule.has_to() ? PrefixOf(rule.to()).subnet() : Subnet()});
  }
  return Rules(std::move(rules));
}

}  // namespace freeflow::ffo
