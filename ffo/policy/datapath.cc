#include "ffo/policy/datapath.h"

#include <fmt/format.h>

#include <algorithm>

#include "ffo/base/names/names.h"

namespace freeflow::ffo {
namespace {

const char* FindRateOrShare(const auto& record) {
  if (record.has_rate_bps()) return "rate";
  if (record.has_request_rate()) return "request_rate";
  if constexpr (requires { record.has_weight(); }) {
    if (record.has_min_rate_bps()) return "min_rate";
    if (record.has_ingress_rate_bps()) return "ingress_rate";
    if (record.has_weight()) return "weight";
    if (record.has_priority()) return "priority";
  }
  if constexpr (requires { record.has_flow_rate_bps(); }) {
    if (record.has_flow_rate_bps()) return "flow_rate";
    if (record.has_flow_request_rate()) return "flow_request_rate";
  }
  return nullptr;
}

bool HasDirectContainers(const records::TenantPolicy& tenant) {
  return tenant.direct() ||
         std::ranges::any_of(tenant.containers(), &records::ContainerPolicy::direct);
}

std::string DescribeVoided(const char* key, std::string_view owner, const std::string& name,
                           const records::TenantPolicy& tenant) {
  return fmt::format(
      "`datapath: direct` in the tenant {} would void the {} of the {} {}; remove one of the two",
      Quoted(tenant.name()), key, owner, Quoted(name));
}

}  // namespace

std::optional<std::string> FindVoidedTerm(const records::TenantPolicy& tenant) {
  if (const char* key = FindRateOrShare(tenant); key != nullptr && HasDirectContainers(tenant))
    return DescribeVoided(key, "tenant", tenant.name(), tenant);
  for (const records::ContainerPolicy& container : tenant.containers()) {
    const char* key = FindRateOrShare(container);
    if (key != nullptr && (container.has_direct() ? container.direct() : tenant.direct()))
      return DescribeVoided(key, "container", container.name(), tenant);
    // The senders' routers enforce that one.
    if (container.has_ingress_rate_bps() && HasDirectContainers(tenant))
      return DescribeVoided("ingress_rate", "container", container.name(), tenant);
  }
  return std::nullopt;
}

std::optional<std::string> FindVoidedGuarantee(const records::Policy& policy,
                                               const records::TenantPolicy& tenant) {
  const auto direct = std::ranges::find_if(policy.tenants(), HasDirectContainers);
  // Those have had their complaint.
  if (direct == policy.tenants().end() || FindVoidedTerm(tenant)) return std::nullopt;
  if (tenant.has_min_rate_bps())
    return DescribeVoided("min_rate", "tenant", tenant.name(), *direct);
  const auto container =
      std::ranges::find_if(tenant.containers(), &records::ContainerPolicy::has_min_rate_bps);
  if (container == tenant.containers().end()) return std::nullopt;
  return DescribeVoided("min_rate", "container", container->name(), *direct);
}

std::optional<std::string> FindVoidedTerm(const records::Policy& policy,
                                          const records::HostPolicy& host) {
  const char* key = FindRateOrShare(host);
  if (key == nullptr) return std::nullopt;
  const auto tenant = std::ranges::find_if(policy.tenants(), HasDirectContainers);
  if (tenant == policy.tenants().end()) return std::nullopt;
  return DescribeVoided(key, "host", host.name(), *tenant);
}

}  // namespace freeflow::ffo
