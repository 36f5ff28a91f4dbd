// What only Kubernetes' node agent says in its updates: each address's profiles, and the Services.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <tuple>
#include <vector>

#include "core/policy/profile.h"
#include "core/types/cm_terms.h"
#include "ffo/client/api.pb.h"

namespace freeflow::ffo {

class PodTable {
 public:
  // Returns the tenants whose profiles may have changed.
  std::set<TenantId> Apply(const api::Update& update);

  // As Host has them (core/host/host.h).
  std::span<const Profile> ProfilesAt(TenantId tenant, const Gid& address) const;
  std::optional<cm::Endpoint> FindBackend(TenantId tenant, const Gid& client,
                                          const cm::Endpoint& service, Protocol protocol) const;

 private:
  std::map<std::pair<TenantId, Gid>, std::vector<Profile>> profiles_;
  std::map<std::tuple<TenantId, Gid, uint16_t, Protocol>, std::vector<cm::Endpoint>> services_;
};

}  // namespace freeflow::ffo
