#include "core/verbs/quotas.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <variant>

namespace freeflow {
namespace {

struct QuotaKey {
  Resource resource;
  uint64_t Holdings::* amount;
  std::string_view name;
  std::string_view past_container_quota;
  std::string_view past_tenant_quota;
};

constexpr auto kQuotaKeys = std::to_array<QuotaKey>({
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
});
static_assert(kQuotaKeys.size() == kHoldingsFields.size(), "give every quota a row");

// An eighth of each of the NIC's counts is kept for containers that hold at most a 64th of that.
constexpr uint32_t kReserveDivisor = 8;
constexpr uint32_t kContainersInReserve = 64;
constexpr uint32_t kReceivesInUse = 64;
constexpr uint64_t kMaxNicQueueBytes = uint64_t{4} << 30;  // of one container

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

Verdict TakeFromQuotas(const Container& container, const ResourceNeed& need, bool is_checked,
                       Lease& lease) {
  const Tenant& tenant = *container.tenant;
  for (const auto& [resource, amount, name, past_container_quota, past_tenant_quota] : kQuotaKeys) {
    const uint64_t own = is_checked ? container.grant.quota.most.*amount : Quota::kNone;
    const uint64_t all = is_checked ? tenant.grant.quota.most.*amount : Quota::kNone;
    if (!lease.Take(container.account, resource, need.Of(resource), own))
      return Refusal{ENOMEM, past_container_quota};
    if (!lease.Take(tenant.account, resource, need.Of(resource),
                    all - std::min(all, tenant.elsewhere.*amount)))
      return Refusal{ENOMEM, past_tenant_quota};
  }
  return {};
}

// An entry takes a power of two, and has room for its completion.
uint64_t BytesOfQueue(uint64_t entries, uint64_t entry_bytes) {
  constexpr uint64_t kCompletionBytes = 64;
  return entries * (std::bit_ceil(entry_bytes) + kCompletionBytes);
}

}  // namespace

Quotas::Quotas(Runtime& runtime) : runtime_(runtime) {
  for (const Rail& rail : runtime.rails())
    nic_accounts_.push_back(runtime.host().AccountOfNic(rail.id));
}

ResourceNeed Quotas::NeedOf(const Command& command, const abi::Request& request) {
  using enum Resource;
  const uint64_t bytes = command.memory.size;
  if (const auto* qp = std::get_if<abi::CreateQp>(&request))
    return {kQps, bytes, NicQueueBytes(*qp, MayBorrow(command.context))};
  if (const auto* srq = std::get_if<abi::CreateSrq>(&request))
    return {kSrqs, bytes, NicQueueBytes(*srq)};
  if (std::holds_alternative<abi::CreateCq>(request)) return {kCqs, bytes};
  if (std::holds_alternative<abi::RegisterMemory>(request)) return {kRegions, bytes};
  if (std::holds_alternative<abi::CreatePd>(request)) return {kPds};
  if (std::holds_alternative<abi::CreateWindow>(request)) return {kWindows};
  const bool resizes = std::holds_alternative<abi::ResizeCq>(request) ||
                       std::holds_alternative<abi::ResizeSrq>(request);
  return {.shared_bytes = resizes ? bytes : 0};
}

Verdict Quotas::TakeFromNic(const Command& command, const ResourceNeed& need, Lease& lease) {
  const std::shared_ptr<Account>& own = command.context.container->account;
  if (!lease.Take(own, Resource::kNicQueueBytes, need.nic_queue_bytes, kMaxNicQueueBytes)) {
    return Refusal{
        ENOMEM,
        "the container's queues would take over 4 GiB at the NIC; make fewer or smaller ones"};
  }
  const uint32_t count =
      need.object ? CountOfNic(runtime_.capabilities(), *need.object) : UINT32_MAX;
  if (count == UINT32_MAX) return {};
  // TakeFromQuotas() has counted the kinds that have a quota.
  if (std::ranges::count(kQuotaKeys, *need.object, &QuotaKey::resource) == 0)
    lease.Take(own, *need.object, 1, UINT64_MAX);
  const bool holds_few =
      (*own)[*need.object] <= std::max(count / kReserveDivisor / kContainersInReserve, 1U);
  if (lease.Take(nic_accounts_[Raw(command.context.rail->id)], *need.object, 1,
                 holds_few ? count : LessReserve(count)))
    return {};
  return Refusal{ENOMEM,
                 "the host's NIC is full, but for a reserve for containers that hold little; free "
                 "some objects of that kind"};
}

uint64_t Quotas::BytesOfReceives(uint32_t receives, uint32_t sges) const {
  // A NIC that asks holds only the receives in use.
  const uint32_t most =
      runtime_.capabilities().asks_for_receives ? kReceivesInUse : runtime_.limits().queue_depth;
  return BytesOfQueue(std::bit_ceil(std::min(receives, most)),
                      std::min(sges, runtime_.limits().sges) * sizeof(nic::Sge));
}

Holdings Quotas::HoldingsOf(const Tenant& tenant) {
  Holdings holdings;
  for (const QuotaKey& key : kQuotaKeys) holdings.*key.amount = (*tenant.account)[key.resource];
  return holdings;
}

uint32_t Quotas::LessReserve(uint32_t count_of_nic) {
  return count_of_nic - count_of_nic / kReserveDivisor;
}

abi::Limits Quotas::LimitsFor(const Container& container) const {
  abi::Limits limits = runtime_.limits();
  for (const Holdings& most : {container.grant.quota.most, container.tenant->grant.quota.most}) {
    limits.qps = std::min<uint64_t>(limits.qps, most.qps);
    limits.cqs = std::min<uint64_t>(limits.cqs, most.cqs);
    limits.regions = std::min<uint64_t>(limits.regions, most.regions);
  }
  return limits;
}

Verdict Quotas::TakeLease(Command& command, const abi::Request& request) {
  const ResourceNeed need = NeedOf(command, request);
  if (!need.object && need.shared_bytes == 0) return {};
  const auto lease = std::make_shared<Lease>();
  // CheckRoom() has judged a context that is away as a whole.
  RETURN_IF_ERROR(
      TakeFromQuotas(*command.context.container, need, !command.context.IsAway(), *lease));
  RETURN_IF_ERROR(TakeFromNic(command, need, *lease));
  command.lease = lease;
  return {};
}

SharedLease Quotas::LeaseResizedRing(const Container& container, uint64_t bytes) {
  const auto lease = std::make_shared<Lease>();
  std::ignore = TakeFromQuotas(container, {.shared_bytes = bytes}, /*is_checked=*/false, *lease);
  return lease;
}

uint64_t Quotas::NicQueueBytes(const abi::CreateQp& request, bool is_lent) const {
  constexpr uint64_t kLentHeaderBytes = 192;  // the provider leaves room for a bind
  constexpr uint64_t kSendHeaderBytes = 64;
  const abi::QpCapacity& capacity = request.capacity;
  if (request.type == QpType::kUd || !capacity.Within(runtime_.limits())) return 0;
  const uint64_t data_bytes =
      std::max<uint64_t>({capacity.send_sges * sizeof(nic::Sge), capacity.inline_bytes,
                          runtime_.capabilities().eager_inline_bytes});
  const uint32_t depth = SendDepth(runtime_.capabilities(), capacity) + SendQueue::kMaxBatches;
  return (is_lent ? BytesOfQueue(std::bit_ceil(capacity.sends), kLentHeaderBytes + data_bytes)
                  : BytesOfQueue(std::bit_ceil(depth), kSendHeaderBytes + data_bytes)) +
         BytesOfReceives(request.srq == abi::kNoSrq ? capacity.receives : 0, capacity.receive_sges);
}

uint64_t Quotas::NicQueueBytes(const abi::CreateSrq& request) const {
  return BytesOfReceives(request.receives, request.sges);
}

Result<> Quotas::CheckRoom(const Container& container, const Holdings& demand) {
  const Tenant& tenant = *container.tenant;
  for (const QuotaKey& key : kQuotaKeys) {
    const auto amount = key.amount;
    // The other nodes' part has the demand in it, unless their last report is older.
    const uint64_t with_tenant =
        HoldingsOf(tenant).*amount + std::max(tenant.elsewhere.*amount, demand.*amount);
    const bool past_own = demand.*amount > container.grant.quota.most.*amount;
    if (!past_own && (demand.*amount == 0 || with_tenant <= tenant.grant.quota.most.*amount))
      continue;
    return Failure{std::string(past_own ? "the container" : "its tenant") + " would need " +
                   std::to_string(past_own ? demand.*amount : with_tenant) + " of the quota `" +
                   std::string(key.name) + "`; raise that"};
  }
  return {};
}

}  // namespace freeflow
