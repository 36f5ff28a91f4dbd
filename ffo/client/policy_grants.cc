#include "ffo/client/policy_grants.h"

namespace freeflow::ffo {
namespace {

Quota QuotaOf(const records::Quota& record) {
  Quota quota{.control_rate = record.control_rate()};
  if (record.has_qps()) quota.most.qps = record.qps();
  if (record.has_cqs()) quota.most.cqs = record.cqs();
  if (record.has_regions()) quota.most.regions = record.regions();
  if (record.has_memory_bytes()) quota.most.memory_bytes = record.memory_bytes();
  return quota;
}

Terms TermsOf(const auto& record) {
  Terms terms{{record.rate_bps(), record.request_rate()}, record.min_rate_bps()};
  terms.weight = std::clamp<uint64_t>(record.weight(), 1, UINT16_MAX);
  if (record.has_priority())
    terms.priority = static_cast<nic::Priority>(
        std::min<uint32_t>(record.priority(), Raw(nic::Priority::kHigh)));
  return terms;
}

}  // namespace

std::string PolicyGrants::DescribeRulesOf(const std::string& tenant) const {
  const records::TenantPolicy* found = Find(tenant);
  if (found == nullptr) return policy_.admits_unknown_tenants() ? "" : "none is allowed";
  records::TenantPolicy rules;
  *rules.mutable_rules() = found->rules();
  return rules.SerializeAsString();
}

std::set<std::string> PolicyGrants::SetPolicy(const records::Policy& policy,
                                              const std::vector<std::string>& tenants) {
  std::map<std::string, std::string> before;
  for (const std::string& tenant : tenants) before[tenant] = DescribeRulesOf(tenant);
  policy_ = policy;
  tenants_.clear();
  containers_.clear();
  for (const records::TenantPolicy& tenant : policy_.tenants()) {
    tenants_[tenant.name()] = &tenant;
    for (const records::ContainerPolicy& container : tenant.containers())
      containers_[{tenant.name(), container.name()}] = &container;
  }
  std::set<std::string> changed;
  for (const auto& [tenant, rules] : before) {
    if (rules != DescribeRulesOf(tenant)) changed.insert(tenant);
  }
  return changed;
}

void PolicyGrants::SetElsewhere(const records::Usage& usage) {
  elsewhere_.clear();
  for (const records::Holdings& held : usage.tenants())
    elsewhere_[TenantId{held.tenant()}] = HoldingsOf(held);
}

const records::TenantPolicy* PolicyGrants::Find(const std::string& tenant) const {
  const auto found = tenants_.find(tenant);
  return found == tenants_.end() ? nullptr : found->second;
}

TenantGrant PolicyGrants::OfTenant(const std::string& tenant) const {
  const records::TenantPolicy* found = Find(tenant);
  if (found == nullptr) return {.rules = RulesOf(policy_, found), .profiles = profiles_};
  return {RulesOf(policy_, found), QuotaOf(found->quota()), TermsOf(*found),
          found->ingress_rate_bps(), profiles_};
}

ContainerGrant PolicyGrants::OfContainer(const std::string& tenant, const std::string& name) const {
  const auto found = containers_.find({tenant, name});
  const bool is_direct = Find(tenant) != nullptr && Find(tenant)->direct();
  if (found == containers_.end()) return {.is_direct = is_direct};
  const records::ContainerPolicy& record = *found->second;
  ContainerGrant grant{QuotaOf(record.quota()),
                       TermsOf(record),
                       {record.flow_rate_bps(), record.flow_request_rate()}};
  if (record.has_fastpath()) grant.fastpath = record.fastpath();
  grant.outside = OutsideAccessOf(record);
  grant.ingress_bits = record.ingress_rate_bps();
  grant.is_direct = record.has_direct() ? record.direct() : is_direct;
  return grant;
}

std::optional<bool> PolicyGrants::FastpathOfHost(const std::string& name) const {
  const records::HostPolicy* host = FindNamed(policy_.hosts(), name);
  return host != nullptr && host->has_fastpath() ? std::optional(host->fastpath()) : std::nullopt;
}

Limit PolicyGrants::LimitOfHost(const std::string& name) const {
  const records::HostPolicy* host = FindNamed(policy_.hosts(), name);
  return host == nullptr ? Limit() : Limit{host->rate_bps(), host->request_rate()};
}

Terms PolicyGrants::TermsOfTenant(const std::string& tenant) const {
  const records::TenantPolicy* found = Find(tenant);
  return found == nullptr ? Terms() : TermsOf(*found);
}

bool PolicyGrants::HasQuota(const std::string& tenant) const {
  return Find(tenant) != nullptr && Find(tenant)->has_quota();
}

Holdings PolicyGrants::HeldElsewhere(TenantId tenant) const {
  const auto found = elsewhere_.find(tenant);
  return found == elsewhere_.end() ? Holdings() : found->second;
}

records::Holdings RecordOf(TenantId tenant, const Holdings& holdings) {
  records::Holdings record;
  record.set_tenant(Raw(tenant));
  record.set_qps(holdings.qps);
  record.set_cqs(holdings.cqs);
  record.set_regions(holdings.regions);
  record.set_memory_bytes(holdings.memory_bytes);
  return record;
}

Holdings HoldingsOf(const records::Holdings& record) {
  return {record.qps(), record.cqs(), record.regions(), record.memory_bytes()};
}

}  // namespace freeflow::ffo
