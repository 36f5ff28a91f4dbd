// Divides the host's limit among the shards, so that tenants and containers get the same parts as
// on one shard. It goes by what each container has lately wanted.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "core/sched/tenant_division.h"
#include "ffr/container/containers.h"
#include "ffr/loop/ticker.h"

namespace freeflow::router {

// By shard, from what each one's containers are due. The parts add up to `whole`, unless that would
// make one of them 0. Even a shard that is due nothing gets a little, to show that it wants more.
std::vector<uint64_t> SpreadLimit(uint64_t whole, std::span<const double> due);

class HostLimit {
 public:
  HostLimit(EventLoop& loop, Shards& shards, const Containers& containers,
            const ffo::PolicyGrants& grants)
      : shards_(shards),
        containers_(containers),
        grants_(grants),
        ticker_(loop, [this] { Review(); }) {}

  bool works() const { return ticker_.works(); }
  void Set(const Limit& limit);

 private:
  struct Sample {
    Limit sent;  // in all
    Duration throttled{};
    Time hungry_until{};
  };
  struct Demand {
    const Containers::Container* container;
    Limit wanted;  // a second; UINT64_MAX if the host's limit holds it back
  };
  using Dues = std::map<std::pair<TenantId, uint32_t>, double>;  // by tenant and shard

  std::vector<Demand> TakeDemands();
  Dues FindDues(std::span<const Demand> demands, uint64_t Limit::* measure) const;
  void SetTenantsParts(const Dues& dues);
  void Review();

  Shards& shards_;
  const Containers& containers_;
  const ffo::PolicyGrants& grants_;
  Ticker ticker_;
  Limit limit_;
  std::map<ContainerId, Sample> samples_;
  Time sampled_at_{};
};

}  // namespace freeflow::router
