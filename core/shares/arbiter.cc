#include "core/shares/arbiter.h"

#include <algorithm>

#include "core/shares/full_line.h"

namespace freeflow::shares {
namespace {

using peer::Venue;

constexpr size_t kMaxContenders = 65536;
// Congestion control, and the slack that caps leave, keep a full port below its line's rate.
constexpr double kFullPort = 0.75;
constexpr double kBurstSmoothing = 0.25;
// Paths and senders change, so what a trial has shown is forgotten.
constexpr int kIntervalsInTier = 25000;
// A link on which the shares hold with no cap is watched for so long.
constexpr int kIntervalsBusy = 25;

bool HasSeveralTenants(std::span<Contender* const> group) {
  return std::ranges::any_of(group, [&](const Contender* one) {
    return one->claim.tenant != group.front()->claim.tenant;
  });
}

bool HasSeveralShards(std::span<Contender* const> group) {
  return std::ranges::any_of(
      group, [&](const Contender* one) { return one->node != group.front()->node; });
}

}  // namespace

void Arbiter::OnMessage(NodeId from, const peer::Claim& claim) {
  const std::tuple key(from, claim.venue, claim.aggregate);
  if (claim.ends) {
    contenders_.erase(key);
  } else if (contenders_.size() < kMaxContenders || contenders_.contains(key)) {
    Contender& contender = contenders_[key];
    contender.node = from;
    const bool is_fresh =
        runtime_.now() < contender.heard_at + kIntervalsToLapse * interval_ && contender.bits != 0;
    contender.bits += (claim.is_bursty && is_fresh ? kBurstSmoothing : 1) *
                      (static_cast<double>(claim.bits) - contender.bits);
    contender.claim = claim;
    contender.claim.weight = std::max<uint64_t>(claim.weight, 1);
    contender.claim.container_weight = std::max<uint64_t>(claim.container_weight, 1);
    contender.heard_at = runtime_.now();
  }
  timer_.SetNoLaterThan(std::max(next_review_, runtime_.now()));
}

// Other hosts' ports are taken to be like this one's.
const nic::Capabilities& Arbiter::PortOf(RailId rail) const {
  const std::span<const Rail> rails = runtime_.rails();
  return runtime_.CapabilitiesOf(rails[Raw(rail) % rails.size()]);
}

// A software NIC has no rate to compare with, and is taken to be the bottleneck.
bool Arbiter::FillsPort(const Group& group, RailId rail) const {
  return TotalRate(group) >= kFullPort * static_cast<double>(PortOf(rail).line_bits);
}

std::map<Arbiter::LinkKey, Arbiter::Group> Arbiter::GroupByLink() {
  std::map<LinkKey, Group> ports;
  for (auto& [key, one] : contenders_) {
    const peer::Claim& claim = one.claim;
    ports[{claim.venue, claim.rail,
           claim.venue == Venue::kFabric ? std::optional(claim.source) : std::nullopt}]
        .push_back(&one);
  }
  // A sender's port that its shards fill together explains their claims.
  std::map<LinkKey, Group> links;
  for (auto& [key, group] : ports) {
    const bool is_own_link =
        !key.source ||
        (HasSeveralTenants(group) && HasSeveralShards(group) && FillsPort(group, key.rail)) ||
        runtime_.nic_copies();
    for (Contender* one : group) {
      if (runtime_.now() > one->tier_since + kIntervalsInTier * interval_) one->tier = 0;
      links[is_own_link ? key : LinkKey{key.venue, key.rail, std::nullopt, one->tier}].push_back(
          one);
    }
  }
  return links;
}

void Arbiter::Review() {
  const Time now = runtime_.now();
  std::erase_if(contenders_, [&](const auto& entry) {
    const Contender& one = entry.second;
    return now > one.heard_at + kIntervalsToLapse * std::max(one.told.interval, interval_) &&
           one.told_at != Time::min();
  });
  const Duration interval = std::max(interval_, kIntervalPerAggregate * std::ssize(contenders_));
  Group metered;
  for (auto& [key, one] : contenders_) {
    one.ingress_cap = HUGE_VAL;
    if (one.claim.venue == Venue::kReceiver && one.claim.ingress.limits()) metered.push_back(&one);
  }
  DivideIngress(metered);
  const std::map<LinkKey, Group> groups = GroupByLink();
  std::erase_if(links_, [&](const auto& link) { return !groups.contains(link.first); });
  for (const auto& [key, group] : groups) ReviewLink(key, group, interval);
  next_review_ = now + interval / 2;
  if (!contenders_.empty()) timer_.Set(now + kQuietInterval);
}

void Arbiter::ReviewLink(const LinkKey& key, const Group& group, Duration interval) {
  const auto& [venue, rail, source, tier] = key;
  const Time now = runtime_.now();
  for (const Contender* one : group) interval = std::max(interval, one->claim.period);
  const Hindrance cause = venue == Venue::kReceiver ? Hindrance::kReceiver
                          : source                  ? Hindrance::kLine
                                                    : Hindrance::kFabric;
  const Bottleneck fresh(cause, PortOf(rail).line_bits);
  Link& link = links_.try_emplace(key, fresh).first->second;
  const bool is_bottleneck =
      HasSeveralTenants(group) &&
      (venue == Venue::kFabric || std::ranges::any_of(group, &Contender::is_capped) ||
       FillsPort(group, rail));
  // Those that were quiet have yet to say how they fare now.
  const bool is_current = std::ranges::all_of(
      group, [&](const Contender* one) { return now < one->heard_at + 3 * interval; });
  if (!is_bottleneck) {
    for (Contender* one : group) one->cap = HUGE_VAL;
    link.bottleneck = fresh;
  } else if (link.bottleneck.IsContested(group, now)) {
    link.busy_until = now + kIntervalsBusy * interval;
    if (is_current) link.bottleneck.Review(group, interval, now);
  }
  const bool has_rivals = now < link.busy_until;
  const bool explains = is_bottleneck || FillsLine(TotalRate(group), PortOf(rail));
  for (Contender* one : group) {
    const double cap = std::min(one->cap, one->ingress_cap);
    const peer::Claim& claim = one->claim;
    Tell(*one,
         {.venue = venue,
          .aggregate = claim.aggregate,
          .tenant = claim.tenant,
          .address = claim.address,
          .bits = cap == HUGE_VAL ? 0 : std::max<uint64_t>(static_cast<uint64_t>(cap), 1),
          .cause = one->cap < one->ingress_cap ? cause : Hindrance::kIngress,
          .interval =
              has_rivals || claim.ingress.limits() ? interval : std::max(interval, kQuietInterval),
          .has_rivals = has_rivals,
          .is_bottleneck = explains});
  }
}

// Each claim gets one answer. In between, an aggregate hears only that it has rivals now, or no
// cap.
void Arbiter::Tell(Contender& contender, const peer::Allowance& allowance) {
  const peer::Allowance& told = contender.told;
  const bool is_news = 2 * allowance.interval < told.interval ||
                       (allowance.bits == 0 && told.bits != 0) ||
                       allowance.is_bottleneck != told.is_bottleneck;
  if (contender.told_at >= contender.heard_at && !is_news) return;
  // One that is called on early has the usual time to answer.
  if (2 * allowance.interval < told.interval)
    contender.heard_at = std::max(contender.heard_at, runtime_.now() - 3 * allowance.interval);
  contender.told = allowance;
  contender.told_at = runtime_.now();
  runtime_.Send(contender.node, allowance);
}

}  // namespace freeflow::shares
