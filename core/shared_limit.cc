#include "core/shared_limit.h"

#include <algorithm>
#include <cmath>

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

Duration IntervalOf(ShardState& shard, const Tenant& tenant) {
  return std::max(kShortestInterval, kIntervalPerNode * std::ssize(shard.host.NodesOf(tenant.id)));
}

// What one more, who wants everything, gets of `whole`.
double MaxMinPart(double whole, std::vector<double> others) {
  std::ranges::sort(others);
  auto parties = static_cast<double>(others.size() + 1);
  for (const double wanted : others) {
    if (wanted * parties >= whole) break;
    whole -= wanted;
    --parties;
  }
  return whole / parties;
}

// A node that cannot be heard may be sending all that it can.
std::vector<double> WantedElsewhere(ShardState& shard, const Tenant& tenant,
                                    uint64_t Limit::* measure) {
  std::vector<double> wanted;
  for (const NodeId node : shard.host.NodesOf(tenant.id)) {
    if (shard.unreachable.contains(node)) {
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

void CountExcess(Tenant& tenant, const Limit& sent) {
  for (size_t i = 0; i < kMeasures.size(); ++i) {
    if (const uint64_t limit = tenant.grant.terms.limit.*kMeasures[i]) {
      tenant.shared.excess_seconds[i] +=
          static_cast<double>(sent.*kMeasures[i]) / static_cast<double>(limit);
    }
  }
}

void Schedule(ShardState& shard, Tenant& tenant) {
  tenant.shared.reviewed_at = shard.now;
  tenant.shared.throttled = shard.policy.Throttled(tenant.id, shard.now);
  tenant.shared.next_review = shard.now + IntervalOf(shard, tenant);
  shard.limit_reviews.emplace(tenant.shared.next_review, tenant.id);
  ApplyTerms(shard, tenant);
}

peer::Demand TakeDemand(ShardState& shard, Tenant& tenant, double seconds) {
  SharedLimit& shared = tenant.shared;
  peer::Demand demand{tenant.id, std::exchange(shared.sent, {})};
  const bool throttled = shard.policy.Throttled(tenant.id, shard.now) != shared.throttled;
  for (const auto measure : kMeasures) {
    const auto rate = static_cast<uint64_t>(static_cast<double>(demand.sent.*measure) / seconds);
    // Only the measure that is near its limit can be the cause.
    const bool held_back =
        throttled && (rate >= shared.part.*measure / 2 || demand.sent == Limit{});
    demand.wanted.*measure = held_back ? UINT64_MAX : rate;
  }
  return demand;
}

void Review(ShardState& shard, Tenant& tenant) {
  SharedLimit& shared = tenant.shared;
  const Duration interval = IntervalOf(shard, tenant);
  const double seconds = SecondsIn(shard.now - shared.reviewed_at);
  const peer::Demand demand = TakeDemand(shard, tenant, seconds);
  const bool active = demand.sent != Limit{} || demand.wanted != Limit{};
  bool alone = true;
  for (const NodeId node : shard.host.NodesOf(tenant.id)) {
    if (node == shard.node) continue;
    alone = false;
    if (active || shared.was_active) shard.Tell(node, demand);
  }
  shared.was_active = active;
  if (!alone) CountExcess(tenant, demand.sent);
  for (double& excess : shared.excess_seconds)
    excess = std::max(excess - seconds, -kIntervalsOfSlack * SecondsIn(interval));
  std::erase_if(shared.reports, [&](const auto& report) {
    return shard.now - report.second.heard_at > kIntervalsToForget * interval;
  });
  if (active || !shared.reports.empty() || std::ranges::max(shared.excess_seconds) > 0)
    return Schedule(shard, tenant);
  shared.next_review = kNever;
  ApplyTerms(shard, tenant);
}

}  // namespace

void ApplyTerms(ShardState& shard, Tenant& tenant) {
  Terms terms = tenant.grant.terms;
  for (size_t i = 0; i < kMeasures.size(); ++i) {
    uint64_t& limit = terms.limit.*kMeasures[i];
    if (limit == 0) continue;
    const double excess =
        std::max(tenant.shared.excess_seconds[i], 0.0) / SecondsIn(IntervalOf(shard, tenant));
    const double part = MaxMinPart(static_cast<double>(limit) / (1 + excess / kIntervalsToRepay),
                                   WantedElsewhere(shard, tenant, kMeasures[i]));
    if (part < static_cast<double>(limit)) limit = std::max<uint64_t>(std::llround(part), 1);
  }
  tenant.shared.part = terms.limit;
  shard.policy.SetTenant(tenant.id, terms, shard.now);
}

void CountAgainstLimit(ShardState& shard, Tenant& tenant, const Work& work) {
  tenant.shared.sent.bits += 8 * work.bytes;
  tenant.shared.sent.requests += work.requests;
  if (tenant.shared.next_review == kNever) Schedule(shard, tenant);
}

void ReviewSharedLimits(ShardState& shard) {
  auto& reviews = shard.limit_reviews;
  while (!reviews.empty() && reviews.begin()->first <= shard.now)
    Review(shard, shard.tenants.at(reviews.extract(reviews.begin()).value().second));
}

void OnMessage(ShardState& shard, NodeId from, const peer::Demand& message) {
  const auto found = shard.tenants.find(message.tenant);
  if (found == shard.tenants.end() ||
      std::ranges::count(shard.host.NodesOf(message.tenant), from) == 0)
    return;
  Tenant& tenant = found->second;
  tenant.shared.reports[{from, message.shard}] = {message.wanted, shard.now};
  CountExcess(tenant, message.sent);
  if (tenant.shared.next_review == kNever) Schedule(shard, tenant);
}

}  // namespace freeflow
