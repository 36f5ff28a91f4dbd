#include "core/accounting/tenant_rates.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "core/sched/division.h"

namespace freeflow {
namespace {

using std::chrono::milliseconds;

constexpr Duration kShortestInterval = milliseconds(40);
// So a node sends at most a thousand reports a second for a tenant.
constexpr Duration kIntervalPerNode = milliseconds(1);
constexpr int kIntervalsToForget = 4;
// An excess that would last this many intervals halves the limit.
constexpr double kIntervalsToRepay = 10;
// Reports come in lumps, which must not look like an excess.
constexpr double kIntervalsOfSlack = 2;

constexpr std::array kMeasures = {&Limit::bits, &Limit::requests};

double SecondsIn(Duration duration) { return std::chrono::duration<double>(duration).count(); }

void CountExcess(Tenant& tenant, const Limit& sent) {
  for (size_t i = 0; i < kMeasures.size(); ++i) {
    if (const uint64_t limit = tenant.grant.terms.limit.*kMeasures[i]) {
      tenant.shared.excess_seconds[i] +=
          static_cast<double>(sent.*kMeasures[i]) / static_cast<double>(limit);
    }
  }
}

}  // namespace

TenantRates::TenantRates(Runtime& runtime, Registry& registry)
    : runtime_(runtime), registry_(registry) {}

Duration TenantRates::IntervalOf(const Tenant& tenant) {
  return std::max(kShortestInterval,
                  kIntervalPerNode * std::ssize(runtime_.host().NodesOf(tenant.id)));
}

// A node that cannot be heard may be sending all that it can.
std::vector<double> TenantRates::WantedElsewhere(const Tenant& tenant, uint64_t Limit::* measure) {
  std::vector<double> wanted;
  for (const NodeId node : runtime_.host().NodesOf(tenant.id)) {
    if (runtime_.IsUnreachable(node)) {
      wanted.push_back(HUGE_VAL);
      continue;
    }
    const auto& reports = tenant.shared.reports;
    for (auto it = reports.lower_bound({node, 0}); it != reports.end() && it->first.first == node;
         ++it)
      wanted.push_back(static_cast<double>(it->second.wanted.*measure));
  }
  return wanted;
}

void TenantRates::Schedule(Tenant& tenant) {
  tenant.shared.reviewed_at = runtime_.now();
  tenant.shared.throttled = runtime_.scheduler().Throttled(tenant.id, runtime_.now());
  tenant.shared.next_review = runtime_.now() + IntervalOf(tenant);
  reviews_.Add(tenant.shared.next_review, tenant.id);
  ApplyTerms(tenant);
}

peer::Demand TenantRates::TakeDemand(Tenant& tenant, double seconds) {
  SharedLimit& shared = tenant.shared;
  peer::Demand demand{tenant.id, std::exchange(shared.sent, {})};
  const bool throttled =
      runtime_.scheduler().Throttled(tenant.id, runtime_.now()) != shared.throttled;
  for (const auto measure : kMeasures) {
    const auto rate = static_cast<uint64_t>(static_cast<double>(demand.sent.*measure) / seconds);
    // Only the measure that is near its limit can be the cause.
    const bool held_back =
        throttled && (rate >= shared.part.*measure / 2 || demand.sent == Limit{});
    demand.wanted.*measure = held_back ? UINT64_MAX : rate;
  }
  return demand;
}

void TenantRates::Review(Tenant& tenant) {
  SharedLimit& shared = tenant.shared;
  const Duration interval = IntervalOf(tenant);
  const double seconds = SecondsIn(runtime_.now() - shared.reviewed_at);
  const peer::Demand demand = TakeDemand(tenant, seconds);
  const bool active = demand.sent != Limit{} || demand.wanted != Limit{};
  bool alone = true;
  for (const NodeId node : runtime_.host().NodesOf(tenant.id)) {
    if (node == runtime_.node()) continue;
    alone = false;
    if (active || shared.was_active) runtime_.Send(node, demand);
  }
  shared.was_active = active;
  if (!alone) CountExcess(tenant, demand.sent);
  for (double& excess : shared.excess_seconds)
    excess = std::max(excess - seconds, -kIntervalsOfSlack * SecondsIn(interval));
  std::erase_if(shared.reports, [&](const auto& report) {
    return runtime_.now() - report.second.heard_at > kIntervalsToForget * interval;
  });
  if (active || !shared.reports.empty() || std::ranges::max(shared.excess_seconds) > 0)
    return Schedule(tenant);
  shared.next_review = kNever;
  ApplyTerms(tenant);
}

void TenantRates::ApplyTerms(Tenant& tenant) {
  Terms terms = tenant.grant.terms;
  terms.part = tenant.part;
  for (size_t i = 0; i < kMeasures.size(); ++i) {
    uint64_t& limit = terms.limit.*kMeasures[i];
    if (limit == 0) continue;
    const double excess =
        std::max(tenant.shared.excess_seconds[i], 0.0) / SecondsIn(IntervalOf(tenant));
    std::vector<Claimant> nodes(1);  // this one wants everything
    for (const double wanted : WantedElsewhere(tenant, kMeasures[i]))
      nodes.push_back({.most = wanted});
    const double part =
        Divide(static_cast<double>(limit) / (1 + excess / kIntervalsToRepay), nodes).front();
    if (part < static_cast<double>(limit)) limit = std::max<uint64_t>(std::llround(part), 1);
  }
  tenant.shared.part = terms.limit;
  runtime_.scheduler().SetTenant(tenant.id, terms, runtime_.now());
}

void TenantRates::CountAgainstLimit(Tenant& tenant, const Work& work) {
  tenant.shared.sent.bits += 8 * work.bytes;
  tenant.shared.sent.requests += work.requests;
  if (tenant.shared.next_review == kNever) Schedule(tenant);
}

void TenantRates::OnMessage(NodeId from, const peer::Demand& message) {
  Tenant* found = registry_.FindTenant(message.tenant);
  if (found == nullptr || std::ranges::count(runtime_.host().NodesOf(message.tenant), from) == 0)
    return;
  Tenant& tenant = *found;
  tenant.shared.reports[{from, message.shard}] = {message.wanted, runtime_.now()};
  CountExcess(tenant, message.sent);
  if (tenant.shared.next_review == kNever) Schedule(tenant);
}

void TenantRates::Remove(const Tenant& tenant) {
  runtime_.scheduler().RemoveTenant(tenant.id);
  reviews_.Remove(tenant.shared.next_review, tenant.id);
}

}  // namespace freeflow
