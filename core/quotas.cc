#include "core/quotas.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/context_life.h"

namespace freeflow {
namespace {

struct Resource {
  uint64_t Holdings::* amount;
  std::string_view name;
  std::string_view past_container_quota;
  std::string_view past_tenant_quota;
};

constexpr std::array<Resource, 4> kResources = {{
    {&Holdings::qps, "qps", "the container is at its quota of QPs; destroy some, or raise `qps`",
     "the tenant is at its quota of QPs; destroy some, or raise `qps`"},
    {&Holdings::cqs, "cqs", "the container is at its quota of CQs; destroy some, or raise `cqs`",
     "the tenant is at its quota of CQs; destroy some, or raise `cqs`"},
    {&Holdings::regions, "regions",
     "the container is at its quota of regions; deregister some, or raise `regions`",
     "the tenant is at its quota of regions; deregister some, or raise `regions`"},
    {&Holdings::registered_bytes, "memory",
     "the region would pass the container's quota of memory; deregister some, or raise `memory`",
     "the region would pass the tenant's quota of memory; deregister some, or raise `memory`"},
}};

Holdings HoldingsOf(const Usage& usage) {
  return {usage.qps, usage.cqs, usage.regions, usage.registered_bytes};
}

Holdings DemandOf(const Command& command, const abi::Request& request) {
  if (std::holds_alternative<abi::CreateQp>(request)) return {.qps = 1};
  if (std::holds_alternative<abi::CreateCq>(request)) return {.cqs = 1};
  if (!std::holds_alternative<abi::RegisterMemory>(request)) return {};
  return {.regions = 1, .registered_bytes = command.memory.size};
}

// `paid_until` runs ahead of the clock by what has been used of a burst of one second.
Time TakeTurn(Time& paid_until, uint64_t rate, Time now) {
  constexpr Duration kBurst = std::chrono::seconds(1);
  if (rate == 0) return now;
  paid_until = std::max(paid_until, now) + kBurst / static_cast<int64_t>(rate);
  return std::max(now, paid_until - kBurst);
}

void Start(ShardState& shard, Context& context, HeldRequest held) {
  Execute({shard, context, std::move(held.memory), {}, std::move(held.reply)}, held.request);
}

}  // namespace

Holdings HoldingsOf(const Tenant& tenant) {
  Holdings sum;
  for (const Container* container : tenant.containers) sum += HoldingsOf(container->usage);
  return sum;
}

abi::Limits LimitsFor(const ShardState& shard, const Container& container) {
  abi::Limits limits = shard.limits;
  for (const Holdings& most : {container.grant.quota.most, container.tenant->grant.quota.most}) {
    limits.qps = std::min<uint64_t>(limits.qps, most.qps);
    limits.cqs = std::min<uint64_t>(limits.cqs, most.cqs);
    limits.regions = std::min<uint64_t>(limits.regions, most.regions);
  }
  return limits;
}

Verdict CheckQuotas(const Command& command, const abi::Request& request) {
  if (command.context.IsAway()) return std::nullopt;  // CheckRoom() has judged it as a whole
  const Holdings demand = DemandOf(command, request);
  const Container& container = *command.context.container;
  const Tenant& tenant = *container.tenant;
  for (const auto& [amount, name, past_container_quota, past_tenant_quota] : kResources) {
    if (demand.*amount == 0) continue;
    if (HoldingsOf(container.usage).*amount + demand.*amount > container.grant.quota.most.*amount) {
      return Refusal{ENOMEM, past_container_quota};
    }
    const uint64_t most = tenant.grant.quota.most.*amount;
    if (most != Quota::kNone &&
        HoldingsOf(tenant).*amount + tenant.elsewhere.*amount + demand.*amount > most) {
      return Refusal{ENOMEM, past_tenant_quota};
    }
  }
  return std::nullopt;
}

std::optional<std::string> CheckRoom(const Container& container, const Holdings& demand) {
  const Tenant& tenant = *container.tenant;
  for (const Resource& resource : kResources) {
    const auto amount = resource.amount;
    // The other nodes' part has the demand in it, unless their last report is older.
    const uint64_t with_tenant =
        HoldingsOf(tenant).*amount + std::max(tenant.elsewhere.*amount, demand.*amount);
    const bool past_own = demand.*amount > container.grant.quota.most.*amount;
    if (!past_own && (demand.*amount == 0 || with_tenant <= tenant.grant.quota.most.*amount))
      continue;
    return std::string(past_own ? "the container" : "its tenant") + " would need " +
           std::to_string(past_own ? demand.*amount : with_tenant) + " of the quota `" +
           std::string(resource.name) + "`; raise that";
  }
  return std::nullopt;
}

void ExecuteInTurn(ShardState& shard, Context& context, HeldRequest request) {
  const Container& container = *context.container;
  if (container.grant.quota.control_rate == 0 && container.tenant->grant.quota.control_rate == 0) {
    Start(shard, context, std::move(request));
    return;
  }
  context.held = std::move(request);
  shard.held_requests.emplace(context.held->due, context.id);
}

// The tenant pays only once the container's turn has come, so a slow container delays no other.
void RunHeldRequests(ShardState& shard) {
  while (!shard.held_requests.empty() && shard.held_requests.begin()->first <= shard.now) {
    Context& context = shard.contexts.at(shard.held_requests.begin()->second);
    shard.held_requests.erase(shard.held_requests.begin());
    Container& container = *context.container;
    Tenant& tenant = *container.tenant;
    HeldRequest& held = *context.held;
    if (held.turns_taken == 2) {
      shard.worked = true;
      HeldRequest request = std::move(held);
      context.held.reset();
      Start(shard, context, std::move(request));
      continue;
    }
    held.due =
        held.turns_taken++ == 0
            ? TakeTurn(container.control_paid_until, container.grant.quota.control_rate, shard.now)
            : TakeTurn(tenant.control_paid_until, tenant.grant.quota.control_rate, shard.now);
    shard.held_requests.emplace(held.due, context.id);
  }
}

}  // namespace freeflow
