// Which of the router's shards has which container.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "core/types/addresses.h"
#include "core/types/clock.h"

namespace freeflow::router {

class Placement {
 public:
  struct Resident {
    TenantId tenant{};
    Addresses addresses;
    // It has the host's addresses. Those can change, so a tenant's such containers stay together.
    bool follows_host = false;
  };

  explicit Placement(uint32_t shards) : loads_(shards) {}

  // The shard that has one of its addresses, else `requested`, else the one with the fewest
  // containers.
  uint32_t Choose(const Resident& resident, std::optional<uint32_t> requested, Time now) const;
  // False if another shard has one of its addresses.
  bool Fits(const Resident& resident, uint32_t shard) const;
  void Add(const Resident& resident, uint32_t shard);
  // The shard that a container has moved away from answers for it for a while.
  void Remove(const Resident& resident, uint32_t shard, bool migrated, Time now);

  // The first shard answers for addresses that none has.
  uint32_t Find(TenantId tenant, const Gid& address) const;
  bool Has(TenantId tenant, uint32_t shard) const { return tenants_.contains({tenant, shard}); }
  uint32_t LoadOf(uint32_t shard) const { return loads_.at(shard); }

  // Containers with one of these in common are on one shard.
  using Key = std::pair<TenantId, Gid>;
  static std::vector<Key> KeysOf(const Resident& resident);

 private:
  struct Place {
    uint32_t shard;
    uint32_t containers;
  };
  struct Trace {
    uint32_t shard;
    Time until;
  };

  std::vector<uint32_t> loads_;
  std::map<Key, Place> places_;
  std::map<Key, Trace> traces_;
  std::map<std::pair<TenantId, uint32_t>, uint32_t> tenants_;  // how many containers
};

}  // namespace freeflow::router
