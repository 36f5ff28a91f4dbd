#include "ffr/shard/placement.h"

#include <algorithm>

namespace freeflow::router {
namespace {

// Longer than a shard tells peers that the container is away.
constexpr Duration kTraceLasts = std::chrono::minutes(2);

}  // namespace

std::vector<Placement::Key> Placement::KeysOf(const Resident& resident) {
  std::vector<Key> keys;
  for (const std::optional<Gid>& address : {resident.addresses.ipv4, resident.addresses.ipv6}) {
    if (address) keys.emplace_back(resident.tenant, *address);
  }
  if (resident.follows_host) keys.emplace_back(resident.tenant, Gid{});
  return keys;
}

uint32_t Placement::Choose(const Resident& resident, std::optional<uint32_t> requested,
                           Time now) const {
  for (const Key& key : KeysOf(resident)) {
    if (const auto place = places_.find(key); place != places_.end()) return place->second.shard;
    if (const auto trace = traces_.find(key); trace != traces_.end() && now < trace->second.until)
      requested = requested.value_or(trace->second.shard);
  }
  return requested.value_or(std::ranges::min_element(loads_) - loads_.begin());
}

bool Placement::Fits(const Resident& resident, uint32_t shard) const {
  return std::ranges::all_of(KeysOf(resident), [&](const Key& key) {
    return !places_.contains(key) || places_.at(key).shard == shard;
  });
}

void Placement::Add(const Resident& resident, uint32_t shard) {
  for (const Key& key : KeysOf(resident)) {
    ++places_.try_emplace(key, shard, 0).first->second.containers;
    traces_.erase(key);
  }
  ++tenants_[{resident.tenant, shard}];
  ++loads_.at(shard);
}

void Placement::Remove(const Resident& resident, uint32_t shard, bool migrated, Time now) {
  std::erase_if(traces_, [now](const auto& trace) { return trace.second.until <= now; });
  for (const Key& key : KeysOf(resident)) {
    if (--places_.at(key).containers != 0) continue;
    places_.erase(key);
    if (migrated) traces_[key] = {shard, now + kTraceLasts};
  }
  if (--tenants_.at({resident.tenant, shard}) == 0) tenants_.erase({resident.tenant, shard});
  --loads_.at(shard);
}

uint32_t Placement::Find(TenantId tenant, const Gid& address) const {
  const Key key{tenant, address};
  if (const auto place = places_.find(key); place != places_.end()) return place->second.shard;
  const auto trace = traces_.find(key);
  return trace == traces_.end() ? 0 : trace->second.shard;
}

}  // namespace freeflow::router
