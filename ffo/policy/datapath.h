// The rates and shares that `datapath: direct` would void, since no router sees direct requests.
#pragma once

#include <optional>
#include <string>

#include "ffo/client/records.pb.h"

namespace freeflow::ffo {

// Each gives a complaint about the first such pair of keys, with the fix.
std::optional<std::string> FindVoidedTerm(const records::TenantPolicy& tenant);
// Direct traffic of any tenant can crowd out this one's `min_rate`.
std::optional<std::string> FindVoidedGuarantee(const records::Policy& policy,
                                               const records::TenantPolicy& tenant);
std::optional<std::string> FindVoidedTerm(const records::Policy& policy,
                                          const records::HostPolicy& host);

}  // namespace freeflow::ffo
