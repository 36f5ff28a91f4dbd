// What each tenant that has a quota holds on each shard, so that the quota is exact on the host.
#pragma once

#include <map>
#include <mutex>

#include "core/shard.h"

namespace freeflow::router {

class Ledger {
 public:
  // These two are for the main thread, while the shards are stopped.
  void Open(TenantId tenant, const Holdings& on_other_hosts) {
    accounts_[tenant] = {on_other_hosts};
  }
  void Close(TenantId tenant) { accounts_.erase(tenant); }

  bool Has(TenantId tenant) const { return accounts_.contains(tenant); }

  // For whichever thread may use the shard, which has the tenant. Meanwhile no other shard runs a
  // verb that a quota counts.
  template <typename Verb>
  void Run(TenantId tenant, uint32_t index, Shard& shard, Verb verb) {
    const std::scoped_lock lock(mutex_);
    Account& account = accounts_.at(tenant);
    Holdings elsewhere = account.on_other_hosts;
    for (const auto& [other, holdings] : account.by_shard) {
      if (other != index) elsewhere += holdings;
    }
    shard.SetHoldingsElsewhere(tenant, elsewhere);
    verb();
    account.by_shard[index] = shard.HoldingsOf(tenant);
  }

 private:
  struct Account {
    Holdings on_other_hosts;
    std::map<uint32_t, Holdings> by_shard;
  };

  std::mutex mutex_;
  std::map<TenantId, Account> accounts_;
};

}  // namespace freeflow::router
