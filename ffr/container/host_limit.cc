#include "ffr/container/host_limit.h"

#include <algorithm>
#include <numeric>

namespace freeflow::router {
namespace {

constexpr Duration kDivisionInterval = std::chrono::milliseconds(20);
// A program that waits for a core runs dry for a moment, and must not lose its part for that.
constexpr Duration kHungerLasts = 5 * kDivisionInterval;
constexpr double kRoomToGrow = 1.1;
constexpr double kLeastPart = 0.01;  // of an even one

}  // namespace

std::vector<uint64_t> SpreadLimit(uint64_t whole, std::span<const double> due) {
  const auto total = static_cast<double>(whole);
  const auto count = static_cast<double>(due.size());
  std::vector<double> parts;
  for (const double one : due) parts.push_back(std::max(one, kLeastPart * total / count));
  const double left = total - std::reduce(parts.begin(), parts.end());
  std::vector<uint64_t> limits;
  limits.reserve(parts.size());
  for (const double part : parts)
    limits.push_back(std::max<uint64_t>(
        static_cast<uint64_t>(left < 0 ? part * total / (total - left) : part + left / count), 1));
  return limits;
}

void HostLimit::Set(const Limit& limit) {
  if (std::exchange(limit_, limit) == limit) return;
  if (shards_.size() > 1 && limit != Limit{}) {
    ticker_.Start(kDivisionInterval);
    return Review();
  }
  ticker_.Stop();
  samples_.clear();
  SetTenantsParts({});
  for (const auto& runner : shards_.all()) runner->shard().SetLinkLimit(limit);
}

std::vector<HostLimit::Demand> HostLimit::TakeDemands() {
  const Time now = Now();
  const Duration span = now - std::exchange(sampled_at_, now);
  std::map<ContainerId, Sample> before = std::exchange(samples_, {});
  std::vector<Demand> demands;
  for (const auto& [id, container] : containers_.all()) {
    const ContainerReport report = container.Report();
    const Limit sent{8 * report.traffic.bytes, report.traffic.requests};
    const Sample last = before.try_emplace(id, sent, report.throttled).first->second;
    Sample& sample = samples_[id] = {sent, report.throttled, last.hungry_until};
    if (report.waits_for_turn && 2 * (report.throttled - last.throttled) < span)
      sample.hungry_until = now + kHungerLasts;
    Demand& demand = demands.emplace_back(&container, Limit{UINT64_MAX, UINT64_MAX});
    if (now < sample.hungry_until) continue;
    for (const auto measure : {&Limit::bits, &Limit::requests}) {
      demand.wanted.*measure = static_cast<uint64_t>(
          kRoomToGrow *
          static_cast<double>(sent.*measure - std::min(sent.*measure, last.sent.*measure)) /
          std::chrono::duration<double>(span).count());
    }
  }
  return demands;
}

HostLimit::Dues HostLimit::FindDues(std::span<const Demand> demands,
                                    uint64_t Limit::* measure) const {
  const auto claimant_of = [measure](const Terms& terms) {
    return Claimant{
        static_cast<double>(terms.ScaledWeight()),
        measure == &Limit::bits ? static_cast<double>(terms.guaranteed_bits) : 0,
        terms.limit.*measure == 0 ? HUGE_VAL : static_cast<double>(terms.limit.*measure)};
  };
  std::vector<Sharer> sharers;
  for (const auto& [container, wanted] : demands) {
    const ContainerSpec& spec = container->spec;
    sharers.push_back({container->tenant,
                       claimant_of(grants_.TermsOfTenant(spec.tenant)),
                       {{}, container->id},
                       claimant_of(grants_.OfContainer(spec.tenant, spec.name).terms),
                       static_cast<double>(wanted.*measure)});
  }
  Dues dues;
  for (size_t i = 0;
       const double due : DivideAmongTenants(static_cast<double>(limit_.*measure), sharers)) {
    const Containers::Container& container = *demands[i++].container;
    dues[{container.tenant, container.runner.index()}] += due;
  }
  return dues;
}

// On each shard, a tenant then weighs as much as it is due there.
void HostLimit::SetTenantsParts(const Dues& dues) {
  std::map<TenantId, double> totals;
  for (const auto& [place, due] : dues) totals[place.first] += due;
  for (const auto& [id, container] : containers_.all()) {
    const double total = totals[container.tenant];
    const double part =
        total == 0 ? 1 : dues.at({container.tenant, container.runner.index()}) / total;
    container.runner.shard().SetPartOf(container.tenant, std::max(part, kLeastPart));
  }
}

void HostLimit::Review() {
  const std::vector<Demand> demands = TakeDemands();
  std::vector<Limit> parts(shards_.size());
  Dues dues;
  for (const auto measure : {&Limit::requests, &Limit::bits}) {
    if (limit_.*measure == 0) continue;
    dues = FindDues(demands, measure);
    std::vector<double> by_shard(shards_.size());
    for (const auto& [place, due] : dues) by_shard[place.second] += due;
    for (size_t i = 0; const uint64_t part : SpreadLimit(limit_.*measure, by_shard))
      parts[i++].*measure = part;
  }
  SetTenantsParts(dues);
  for (uint32_t i = 0; i < shards_.size(); ++i) shards_[i].shard().SetLinkLimit(parts[i]);
}

}  // namespace freeflow::router
