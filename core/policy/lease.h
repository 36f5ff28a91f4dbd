// Counts what objects take of the resources that have a limit. An account may be shared by several
// shards, which makes a tenant's quotas, and the NIC's reserve, exact on the whole host.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/types/clock.h"

namespace freeflow {

enum class Resource : uint8_t {
  kQps,
  kCqs,
  kRegions,
  kMemory,  // bytes of regions and of queues
  kPds,
  kSrqs,
  kWindows,
  kNicQueueBytes,  // the part of kMemory that the router allocates
  kCount,
};

class Account {
 public:
  uint64_t operator[](Resource resource) const { return held_[static_cast<size_t>(resource)]; }

  // A token bucket for control verbs, each of which costs `price`. Returns when this one may run.
  Time SpendControlVerb(Duration price, Time now, Duration burst) {
    Time before = control_paid_until_;
    Time after{};
    do {
      after = std::max(before, now - burst) + price;
    } while (!control_paid_until_.compare_exchange_weak(before, after));
    return after;
  }
  void RefillControlVerbs() { control_paid_until_ = Time::min(); }

 private:
  friend class Lease;

  std::array<std::atomic<uint64_t>, static_cast<size_t>(Resource::kCount)> held_{};
  std::atomic<Time> control_paid_until_ = Time::min();
};

// Gives back all that it has taken when it is destroyed. It keeps its accounts alive until then.
class Lease {
 public:
  Lease() = default;
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() {
    for (const auto& [held, amount] : entries_) *held -= amount;
  }

  // False if the account would then hold more than `most`.
  bool Take(const std::shared_ptr<Account>& account, Resource resource, uint64_t amount,
            uint64_t most) {
    if (amount == 0) return true;
    std::atomic<uint64_t>& held = account->held_[static_cast<size_t>(resource)];
    uint64_t before = held;
    do {
      if (amount > most || before > most - amount) return false;
    } while (!held.compare_exchange_weak(before, before + amount));
    entries_.emplace_back(Count(account, &held), amount);
    return true;
  }

 private:
  using Count = std::shared_ptr<std::atomic<uint64_t>>;

  std::vector<std::pair<Count, uint64_t>> entries_;
};

using SharedLease = std::shared_ptr<const Lease>;

}  // namespace freeflow
