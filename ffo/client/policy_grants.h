// What the policy grants each tenant and container, in the core's terms.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "core/policy/grants.h"
#include "ffo/client/records.h"

namespace freeflow::ffo {

class PolicyGrants {
 public:
  // Returns the tenants, of those, whose rules it changes.
  std::set<std::string> SetPolicy(const records::Policy& policy,
                                  const std::vector<std::string>& tenants);
  void SetElsewhere(const records::Usage& usage);

  // True if that is a change.
  bool SetProfiles(Profiles profiles) { return std::exchange(profiles_, profiles) != profiles; }

  TenantGrant OfTenant(const std::string& tenant) const;
  ContainerGrant OfContainer(const std::string& tenant, const std::string& name) const;
  std::optional<bool> FastpathOfHost(const std::string& name) const;
  Limit LimitOfHost(const std::string& name) const;
  Terms TermsOfTenant(const std::string& tenant) const;
  bool HasQuota(const std::string& tenant) const;
  Holdings HeldElsewhere(TenantId tenant) const;

 private:
  // Equal for equal rules.
  std::string DescribeRulesOf(const std::string& tenant) const;
  // Null if the policy does not name it.
  const records::TenantPolicy* Find(const std::string& tenant) const;

  Profiles profiles_ = Profiles::kUnused;
  records::Policy policy_;
  std::map<std::string, const records::TenantPolicy*> tenants_;
  std::map<std::pair<std::string, std::string>, const records::ContainerPolicy*> containers_;
  std::map<TenantId, Holdings> elsewhere_;
};

records::Holdings RecordOf(TenantId tenant, const Holdings& holdings);
Holdings HoldingsOf(const records::Holdings& record);

}  // namespace freeflow::ffo
