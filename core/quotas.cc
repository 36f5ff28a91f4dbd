#include "core/quotas.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "core/context_life.h"
#include "core/send_path.h"

namespace freeflow {
namespace {

struct QuotaKey {
  Resource resource;
  uint64_t Holdings::* amount;
  std::string_view name;
  std::string_view past_container_quota;
  std::string_view past_tenant_quota;
};

constexpr std::array<QuotaKey, 4> kQuotaKeys = {{
    {Resource::kQps, &Holdings::qps, "qps",
     "the container is at its quota of QPs; destroy some, or raise `qps`",
     "the tenant is at its quota of QPs; destroy some, or raise `qps`"},
    {Resource::kCqs, &Holdings::cqs, "cqs",
     "the container is at its quota of CQs; destroy some, or raise `cqs`",
     "the tenant is at its quota of CQs; destroy some, or raise `cqs`"},
    {Resource::kRegions, &Holdings::regions, "regions",
     "the container is at its quota of regions; deregister some, or raise `regions`",
     "the tenant is at its quota of regions; deregister some, or raise `regions`"},
    {Resource::kMemory, &Holdings::memory_bytes, "memory",
     "that would pass the container's quota of memory, which counts regions and queues; free some, "
     "or raise `memory`",
     "that would pass the tenant's quota of memory, which counts regions and queues; free some, or "
     "raise `memory`"},
}};

// An eighth of each of the NIC's counts is kept for containers that hold at most a 64th of that.
constexpr uint32_t kReserveDivisor = 8;
constexpr uint32_t kContainersInReserve = 64;
constexpr uint64_t kMaxNicQueueBytes = uint64_t{4} << 30;  // of one container

// What a request would make.
struct Need {
  std::optional<Resource> object;
  uint64_t shared_bytes = 0;
  uint64_t nic_queue_bytes = 0;

  uint64_t Of(Resource resource) const {
    return resource == Resource::kMemory ? shared_bytes + nic_queue_bytes : object == resource;
  }
};

Need NeedOf(const Command& command, const abi::Request& request) {
  using enum Resource;
  const uint64_t bytes = command.memory.size;
  if (const auto* qp = std::get_if<abi::CreateQp>(&request))
    return {kQps, bytes, NicQueueBytes(command.shard, *qp)};
  if (const auto* srq = std::get_if<abi::CreateSrq>(&request))
    return {kSrqs, bytes, NicQueueBytes(command.shard, *srq)};
  if (std::holds_alternative<abi::CreateCq>(request)) return {kCqs, bytes};
  if (std::holds_alternative<abi::RegisterMemory>(request)) return {kRegions, bytes};
  if (std::holds_alternative<abi::CreatePd>(request)) return {kPds};
  if (std::holds_alternative<abi::CreateWindow>(request)) return {kWindows};
  const bool resizes = std::holds_alternative<abi::ResizeCq>(request) ||
                       std::holds_alternative<abi::ResizeSrq>(request);
  return {.shared_bytes = resizes ? bytes : 0};
}

uint32_t CountOfNic(const nic::Capabilities& nic, Resource object) {
  switch (object) {
    case Resource::kQps:
      return nic.max_qps;
    case Resource::kRegions:
      return nic.max_regions;
    case Resource::kPds:
      return nic.max_pds;
    case Resource::kSrqs:
      return nic.max_srqs;
    case Resource::kWindows:
      return nic.max_windows;
    default:
      return UINT32_MAX;
  }
}

Verdict TakeFromQuotas(const Container& container, const Need& need, bool is_checked,
                       Lease& lease) {
  const Tenant& tenant = *container.tenant;
  for (const auto& [resource, amount, name, past_container_quota, past_tenant_quota] : kQuotaKeys) {
    const uint64_t own = is_checked ? container.grant.quota.most.*amount : Quota::kNone;
    const uint64_t all = is_checked ? tenant.grant.quota.most.*amount : Quota::kNone;
    if (!lease.Take(*container.account, resource, need.Of(resource), own))
      return Refusal{ENOMEM, past_container_quota};
    if (!lease.Take(*tenant.account, resource, need.Of(resource),
                    all - std::min(all, tenant.elsewhere.*amount)))
      return Refusal{ENOMEM, past_tenant_quota};
  }
  return std::nullopt;
}

Verdict TakeFromNic(const Command& command, const Need& need, Lease& lease) {
  Account& own = *command.context.container->account;
  if (!lease.Take(own, Resource::kNicQueueBytes, need.nic_queue_bytes, kMaxNicQueueBytes)) {
    return Refusal{
        ENOMEM,
        "the container's queues would take over 4 GiB at the NIC; make fewer or smaller ones"};
  }
  const uint32_t count =
      need.object ? CountOfNic(command.shard.nic.capabilities(), *need.object) : UINT32_MAX;
  if (count == UINT32_MAX) return std::nullopt;
  if (*need.object >= Resource::kPds) lease.Take(own, *need.object, 1, UINT64_MAX);
  const bool holds_few =
      own[*need.object] <= std::max(count / kReserveDivisor / kContainersInReserve, 1U);
  if (lease.Take(*command.shard.nic_account, *need.object, 1,
                 holds_few ? count : LessReserve(count)))
    return std::nullopt;
  return Refusal{ENOMEM,
                 "the host's NIC is full, but for a reserve for containers that hold little; free "
                 "some objects of that kind"};
}

// An entry takes a power of two, and has room for its completion.
uint64_t BytesOfQueue(uint64_t entries, uint64_t entry_bytes) {
  constexpr uint64_t kCompletionBytes = 64;
  return entries * (std::bit_ceil(entry_bytes) + kCompletionBytes);
}

uint64_t BytesOfReceives(const ShardState& shard, uint32_t receives, uint32_t segments) {
  // A NIC that asks holds only the receives in use.
  const uint32_t most =
      shard.nic.capabilities().asks_for_receives ? ShardState::kMaxBatch : shard.limits.queue_depth;
  return BytesOfQueue(std::bit_ceil(std::min(receives, most)),
                      std::min(segments, shard.limits.segments) * sizeof(nic::Segment));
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
  Holdings holdings;
  for (const QuotaKey& key : kQuotaKeys) holdings.*key.amount = (*tenant.account)[key.resource];
  return holdings;
}

uint32_t LessReserve(uint32_t count_of_nic) {
  return count_of_nic - count_of_nic / kReserveDivisor;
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

Verdict TakeLease(Command& command, const abi::Request& request) {
  const Need need = NeedOf(command, request);
  if (!need.object && need.shared_bytes == 0) return std::nullopt;
  const auto lease = std::make_shared<Lease>();
  // CheckRoom() has judged a context that is away as a whole.
  Verdict refusal =
      TakeFromQuotas(*command.context.container, need, !command.context.IsAway(), *lease);
  if (!refusal) refusal = TakeFromNic(command, need, *lease);
  if (!refusal) command.lease = lease;
  return refusal;
}

SharedLease LeaseResizedRing(const Container& container, uint64_t bytes) {
  const auto lease = std::make_shared<Lease>();
  TakeFromQuotas(container, {.shared_bytes = bytes}, /*is_checked=*/false, *lease);
  return lease;
}

uint64_t NicQueueBytes(const ShardState& shard, const abi::CreateQp& request) {
  constexpr uint64_t kSendHeaderBytes = 64;
  const abi::QpCapacity& capacity = request.capacity;
  if (request.type == QpType::kUd || !capacity.Within(shard.limits)) return 0;
  const uint64_t data_bytes = std::max<uint64_t>({capacity.send_segments * sizeof(nic::Segment),
                                                  capacity.inline_bytes, shard.eager_inline_bytes});
  return BytesOfQueue(std::bit_ceil(SendDepth(shard, capacity) + SendQueue::kMaxBatches),
                      kSendHeaderBytes + data_bytes) +
         BytesOfReceives(shard, request.srq == abi::kNoSrq ? capacity.receives : 0,
                         capacity.receive_segments);
}

uint64_t NicQueueBytes(const ShardState& shard, const abi::CreateSrq& request) {
  return BytesOfReceives(shard, request.receives, request.segments);
}

std::optional<std::string> CheckRoom(const Container& container, const Holdings& demand) {
  const Tenant& tenant = *container.tenant;
  for (const QuotaKey& key : kQuotaKeys) {
    const auto amount = key.amount;
    // The other nodes' part has the demand in it, unless their last report is older.
    const uint64_t with_tenant =
        HoldingsOf(tenant).*amount + std::max(tenant.elsewhere.*amount, demand.*amount);
    const bool past_own = demand.*amount > container.grant.quota.most.*amount;
    if (!past_own && (demand.*amount == 0 || with_tenant <= tenant.grant.quota.most.*amount))
      continue;
    return std::string(past_own ? "the container" : "its tenant") + " would need " +
           std::to_string(past_own ? demand.*amount : with_tenant) + " of the quota `" +
           std::string(key.name) + "`; raise that";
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
