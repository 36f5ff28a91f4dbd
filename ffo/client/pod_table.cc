#include "ffo/client/pod_table.h"

#include <algorithm>

#include "ffo/base/names/address_text.h"

namespace freeflow::ffo {
namespace {

Protocol ProtocolOf(const auto& record) { return record.udp() ? Protocol::kUdp : Protocol::kTcp; }

std::vector<Profile::Opening> OpeningsOf(const auto& records) {
  std::vector<Profile::Opening> openings;
  openings.reserve(records.size());
  for (const api::Profile::Opening& record : records) {
    openings.push_back(
        {record.tag(),
         ProtocolOf(record),
         {static_cast<uint16_t>(record.first()), static_cast<uint16_t>(record.last())}});
  }
  return openings;
}

Profile ProfileOf(const api::Profile& record) {
  Profile profile{record.ingress_isolation(),
                  record.egress_isolation(),
                  {record.tags().begin(), record.tags().end()},
                  OpeningsOf(record.ingress()),
                  OpeningsOf(record.egress())};
  std::ranges::sort(profile.tags);
  return profile;
}

cm::Endpoint EndpointOf(const api::Update::Endpoint& record) {
  return {GidOf(record.address()), static_cast<uint16_t>(record.port())};
}

}  // namespace

std::set<TenantId> PodTable::Apply(const api::Update& update) {
  std::set<TenantId> changed;
  if (update.starts_over()) {
    for (const auto& [key, profiles] : std::exchange(profiles_, {})) changed.insert(key.first);
    services_.clear();
  }
  for (const api::Update::AddressChange& address : update.addresses()) {
    const std::pair key(TenantId{address.tenant()}, GidOf(address.address()));
    if (profiles_.erase(key) != 0 || !address.profiles().empty()) changed.insert(key.first);
    for (const api::Profile& record : address.profiles())
      profiles_[key].push_back(ProfileOf(record));
  }
  for (const api::Update::ServiceChange& service : update.services()) {
    const cm::Endpoint front = EndpointOf(service.front());
    const std::tuple key(TenantId{service.tenant()}, front.address, front.port,
                         ProtocolOf(service));
    services_.erase(key);
    for (const api::Update::Endpoint& backend : service.backends())
      services_[key].push_back(EndpointOf(backend));
  }
  return changed;
}

std::span<const Profile> PodTable::ProfilesAt(TenantId tenant, const Gid& address) const {
  const auto found = profiles_.find({tenant, address});
  return found == profiles_.end() ? std::span<const Profile>() : found->second;
}

// Rendezvous hashing: programs such as perftest connect twice and expect one server, so a client
// keeps its backend for as long as that is there.
std::optional<cm::Endpoint> PodTable::FindBackend(TenantId tenant, const Gid& client,
                                                  const cm::Endpoint& service,
                                                  Protocol protocol) const {
  const auto found = services_.find({tenant, service.address, service.port, protocol});
  if (found == services_.end()) return std::nullopt;
  return *std::ranges::max_element(found->second, {}, [&](const cm::Endpoint& backend) {
    return std::hash<std::string>()(BytesOf(client) + BytesOf(backend.address));
  });
}

}  // namespace freeflow::ffo
