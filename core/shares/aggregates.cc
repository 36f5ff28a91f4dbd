#include "core/shares/aggregates.h"

#include <algorithm>
#include <cmath>

#include "core/shares/full_line.h"

namespace freeflow::shares {
namespace {

using peer::Venue;

constexpr std::array kVenues = {Venue::kReceiver, Venue::kFabric};
// A rate that has changed by this much is claimed before the quiet interval is over.
constexpr double kNews = 0.125;
constexpr int kIntervalsPerNews = 4;
// Of an ingress limit, for an aggregate that the receiver has yet to hear of.
constexpr uint64_t kFirstParts = 100;
// A claim outlasts a pause that is shorter than this many intervals.
constexpr int kIntervalsToRest = 5;
// One that is idle for longer sends in bursts, as under a rate limit, and wants no more.
constexpr double kLeastBacklogPart = 0.75;
constexpr double kLeastPause = 0.1;  // of a review's period
constexpr int kIntervalsAfterPause = 100;
constexpr double kIdleBacklogPart = 0.02;
constexpr double kMeanGain = 0.25;

double BitsPerSecond(uint64_t bytes, Duration time) {
  return 8 * static_cast<double>(bytes) / std::chrono::duration<double>(time).count();
}

uint64_t FirstAllowance(const IngressLimit& limit) {
  // With no limit, 0 less one is the greatest.
  return (std::min(limit.container_bits - 1, limit.tenant_bits - 1) + kFirstParts) / kFirstParts;
}

}  // namespace

Aggregates::Aggregates(Runtime& runtime, Registry& registry,
                       std::function<void(const std::shared_ptr<AggregatePair>&)> on_new_cap)
    : runtime_(runtime), registry_(registry), on_new_cap_(std::move(on_new_cap)) {}

bool Aggregates::IsPeerOnThisHost(const QueuePair& qp) const {
  Host& host = runtime_.host();
  return qp.link.peer_node && host.HostOf(*qp.link.peer_node) == host.HostOf(runtime_.node());
}

void Aggregates::Join(QueuePair& qp) {
  std::shared_ptr<AggregatePair>& pair = qp.send.aggregates;
  const Gid peer = qp.attributes.path.destination.Address();
  if (!pair || (pair->peer != peer && qp.send.batch_count == 0)) {
    if (pairs_.size() >= next_sweep_size_) {
      std::erase_if(pairs_, [](const auto& entry) { return entry.second.expired(); });
      next_sweep_size_ = 2 * pairs_.size() + 1;
    }
    const ContainerId container = qp.context->container->id;
    std::weak_ptr<AggregatePair>& known = pairs_[{container, qp.context->rail->id, peer}];
    pair = known.lock();
    if (!pair)
      known = pair =
          std::make_shared<AggregatePair>(AggregatePair{.container = container,
                                                        .rail = qp.context->rail->id,
                                                        .peer = peer,
                                                        .is_local = IsPeerOnThisHost(qp)});
    qp.send.least_delay = Duration::max();
  }
  Aggregate& written = pair->written;
  if (runtime_.scheduler().reach() != SchedulingPolicy::Reach::kNetwork ||
      std::exchange(written.ingress, qp.link.peer_ingress) == written.ingress)
    return;
  if (written.watch_from != kNever) written.watch_from = {};
  written.dealings[Raw(Venue::kReceiver)].allowance = {};
  ApplyCaps({pair, &written});
}

void Aggregates::OnBacklog(const QueuePair& qp, Aggregate& aggregate, uint64_t bytes) {
  const Time now = runtime_.now();
  if (aggregate.cap.limits()) aggregate.cap.Spend(bytes, now, interval_);
  if (now >= aggregate.watch_from) {
    ConsiderWatching(qp, aggregate);
  } else if (aggregate.dry_since != kNever &&
             aggregate.bytes_in_flight >= Aggregate::kBacklogBytes) {
    aggregate.dry_time += now - std::exchange(aggregate.dry_since, kNever);
  }
}

void Aggregates::ConsiderWatching(const QueuePair& qp, Aggregate& aggregate) {
  const Time now = runtime_.now();
  Host& host = runtime_.host();
  const bool may_compete = runtime_.scheduler().reach() == SchedulingPolicy::Reach::kNetwork &&
                           qp.link.peer_node && !IsPeerOnThisHost(qp) &&
                           host.HasRivals(qp.context->container->tenant->id);
  if (!may_compete && !aggregate.ingress.limits()) {
    aggregate.watch_from = now + kQuietInterval;
    return;
  }
  aggregate.watch_from = kNever;
  aggregate.id = host.Random();
  aggregate.measured_bytes = aggregate.reviewed_bytes = aggregate.delivered_bytes;
  aggregate.measured_at = aggregate.reviewed_at = aggregate.hindered_at = now;
  aggregate.bits = aggregate.recent_bits = 0;
  aggregate.mean_bits = 0;
  aggregate.backlog_part = kLeastBacklogPart;
  aggregate.hindrance.reset();
  aggregate.dry_since = aggregate.bytes_in_flight < Aggregate::kBacklogBytes ? now : kNever;
  aggregate.dry_time = {};
  aggregate.has_paused = false;
  aggregate.waited_before = aggregate.waited.Read(now);
  watched_[aggregate.id] = {qp.send.aggregates, &aggregate};
  if (timer_.is_set()) return;
  MeasureRails();
  timer_.Set(now + interval_);
}

void Aggregates::MeasureRails() {
  for (const Rail& rail : runtime_.rails()) {
    RailLoad& load = loads_[Raw(rail.id)];
    const Duration span = runtime_.now() - load.at;
    // Completions come in lumps.
    if (span < 8 * interval_ || rail.nic == nullptr) continue;
    load = {rail.delivered_bytes, runtime_.now(),
            FillsLine(BitsPerSecond(rail.delivered_bytes - load.delivered_bytes, span),
                      rail.nic->capabilities())};
  }
}

void Aggregates::ReviewAll() {
  MeasureRails();
  std::erase_if(watched_, [this](const auto& entry) { return !Review(entry.second); });
  if (!watched_.empty()) timer_.Set(runtime_.now() + Period());
}

// From one completion to another. With long batches, QPs complete in lumps, so it is measured over
// the whole delay of one, in which all have had their turns.
void Aggregates::MeasureRates(Aggregate& aggregate, bool awaits_line) const {
  const Time now = runtime_.now();
  const Duration span = aggregate.delivered_at - aggregate.measured_at;
  if (span >= interval_ / 2) {
    aggregate.recent_bits = static_cast<uint64_t>(
        aggregate.delay > span && aggregate.delay > 2 * interval_
            ? BitsPerSecond(aggregate.delivered_in_delay, aggregate.delay)
            : BitsPerSecond(aggregate.delivered_bytes - aggregate.measured_bytes, span));
    aggregate.measured_bytes = aggregate.delivered_bytes;
    aggregate.measured_at = aggregate.delivered_at;
  }
  const Duration period = std::max(now - aggregate.reviewed_at, Duration(1));
  const double gain = kMeanGain * std::min(1.0, std::chrono::duration<double>(period) / interval_);
  const uint64_t bytes = aggregate.delivered_bytes -
                         std::exchange(aggregate.reviewed_bytes, aggregate.delivered_bytes);
  aggregate.mean_bits += gain * (BitsPerSecond(bytes, period) - aggregate.mean_bits);
  if (aggregate.dry_since != kNever)
    aggregate.dry_time += now - std::exchange(aggregate.dry_since, now);
  const double dry_part =
      std::chrono::duration<double>(std::exchange(aggregate.dry_time, {})) / period;
  aggregate.backlog_part += gain * (1 - dry_part - aggregate.backlog_part);
  const bool has_paused = dry_part > kLeastPause && !awaits_line &&
                          aggregate.waited.Read(now) == aggregate.waited_before &&
                          !aggregate.cap.limits();
  if (std::exchange(aggregate.has_paused, has_paused) && dry_part < 1)
    aggregate.pauses_until = now + kIntervalsAfterPause * interval_;
}

void Aggregates::FindHindrance(Aggregate& aggregate, bool has_waited_at_gate) const {
  const Time now = runtime_.now();
  const Duration waited = aggregate.waited.Read(now);
  const bool is_capped =
      2 * (waited - std::exchange(aggregate.waited_before, waited)) > now - aggregate.reviewed_at;
  const bool pauses = now < aggregate.pauses_until;
  const bool has_backlog =
      aggregate.backlog_part > kLeastBacklogPart ||
      (has_waited_at_gate && !pauses && aggregate.delivered_at > aggregate.reviewed_at);
  // Behind a queue its QPs wait for their windows, and take what the cap has saved meanwhile.
  const bool uses_cap =
      aggregate.cap.limits() && aggregate.delivered_at > aggregate.reviewed_at &&
      aggregate.cap.TimeFor(aggregate.recent_bits / 8) > std::chrono::milliseconds(800);
  if (is_capped || has_backlog || uses_cap) {
    aggregate.hindrance = has_backlog && !is_capped ? Hindrance::kCongestion : aggregate.cause;
    aggregate.hindered_at = now;
  } else if (now >= aggregate.hindered_at + 2 * interval_) {
    aggregate.hindrance.reset();
  }
  aggregate.bits = aggregate.hindrance && !pauses ? aggregate.recent_bits
                                                  : static_cast<uint64_t>(aggregate.mean_bits);
}

// Whether it would have posted more since the last review, if the host's line had had room.
bool Aggregates::AwaitsLine(Aggregate& aggregate, const Container& container,
                            bool has_waited_at_gate) const {
  const SchedulingPolicy& scheduler = runtime_.scheduler();
  const Time now = runtime_.now();
  const Duration throttled = scheduler.Throttled(container.id, now) +
                             scheduler.Throttled(container.tenant->id, now) +
                             scheduler.LinkThrottled(now);
  return std::exchange(aggregate.throttled_before, throttled) == throttled &&
         (has_waited_at_gate || scheduler.HasReadyFlow(container.id));
}

bool Aggregates::Review(const Watched& watched) {
  Aggregate& aggregate = *watched.aggregate;
  const Time now = runtime_.now();
  Container* container = registry_.FindContainer(watched.pair->container);
  const bool has_waited_at_gate =
      container != nullptr &&
      container->hindered_until[Raw(Hindrance::kLine)] > aggregate.reviewed_at;
  MeasureRates(aggregate,
               container != nullptr && AwaitsLine(aggregate, *container, has_waited_at_gate));
  FindHindrance(aggregate, has_waited_at_gate);
  if (container != nullptr && aggregate.hindered_at == now &&
      (aggregate.hindrance != Hindrance::kCongestion || !loads_[Raw(watched.pair->rail)].is_full))
    container->CountHindrance(*aggregate.hindrance, aggregate.reviewed_at, now);
  aggregate.reviewed_at = now;
  const Time active_at = std::max(aggregate.delivered_at, aggregate.hindered_at);
  const bool is_metered = aggregate.ingress.limits() &&
                          (aggregate.bytes_in_flight != 0 || now < active_at + kQuietInterval);
  const bool has_bursts =
      aggregate.backlog_part > kIdleBacklogPart && now < active_at + kIntervalsToRest * interval_;
  const bool goes_on = container != nullptr && (aggregate.hindrance || has_bursts || is_metered);
  for (const Venue venue : kVenues)
    Deal(watched, container, venue, goes_on ? ArbiterOf(watched, *container, venue) : std::nullopt);
  ApplyCaps(watched);
  if (goes_on) return true;
  aggregate.watch_from = now;
  aggregate.dry_since = kNever;
  return false;
}

// None if it has no claim in that venue.
std::optional<NodeId> Aggregates::ArbiterOf(const Watched& watched, const Container& container,
                                            Venue venue) const {
  const Aggregate& aggregate = *watched.aggregate;
  Host& host = runtime_.host();
  const bool reads = &aggregate == &watched.pair->read;
  const std::optional<NodeId> peer = host.Locate(container.tenant->id, watched.pair->peer);
  // A request that finds no receive, or no peer, waits at the NIC without sending.
  if (!peer || (aggregate.recent_bits == 0 && !aggregate.ingress.limits())) return std::nullopt;
  if (venue == Venue::kReceiver) return host.HostOf(reads ? runtime_.node() : *peer);
  const auto& [at_receiver, in_fabric] = aggregate.dealings;
  const bool is_unexplained = aggregate.hindrance == Hindrance::kCongestion &&
                              at_receiver.allowance.interval != Duration{} &&
                              (reads || !loads_[Raw(watched.pair->rail)].is_full);
  const bool stays = in_fabric.allowance.has_rivals && !at_receiver.allowance.has_rivals;
  if (!stays && (at_receiver.allowance.is_bottleneck || !is_unexplained)) return std::nullopt;
  return runtime_.nic_copies() ? host.HostOf(reads ? *peer : runtime_.node())
                               : host.FabricArbiter();
}

void Aggregates::Deal(const Watched& watched, const Container* container, Venue venue,
                      std::optional<NodeId> arbiter) {
  const Aggregate& aggregate = *watched.aggregate;
  Aggregate::Dealings& dealings = watched.aggregate->dealings[Raw(venue)];
  const Time now = runtime_.now();
  if (dealings.arbiter != arbiter) {
    if (dealings.arbiter)
      runtime_.Send(*dealings.arbiter,
                    peer::Claim{.venue = venue, .aggregate = aggregate.id, .ends = true});
    dealings = {.arbiter = arbiter, .heard_at = now, .claimed_at = Time::min()};
  }
  if (!arbiter) return;
  const Duration interval = dealings.allowance.interval;
  const bool is_silent = now > dealings.heard_at + kIntervalsToLapse * std::max(interval, Period());
  if (is_silent && dealings.allowance.cause != Hindrance::kIngress) dealings.allowance.bits = 0;
  const auto claimed = static_cast<double>(dealings.claimed_bits);
  const bool has_news = std::abs(static_cast<double>(aggregate.bits) - claimed) > kNews * claimed;
  const Duration pause = is_silent ? std::max(interval, kQuietInterval)
                         : has_news && interval >= kQuietInterval ? kIntervalsPerNews * Period()
                                                                  : interval;
  if (now + interval_ / 2 < dealings.claimed_at + pause) return;
  dealings.claimed_at = now;
  dealings.claimed_bits = aggregate.bits;
  const Terms& tenant = container->tenant->grant.terms;
  const Terms& own = container->grant.terms;
  Host& host = runtime_.host();
  const bool reads = &aggregate == &watched.pair->read;
  const NodeId source =
      reads ? *host.Locate(container->tenant->id, watched.pair->peer) : runtime_.node();
  runtime_.Send(
      *arbiter,
      peer::Claim{venue, aggregate.id, container->tenant->id, container->addresses.Primary(),
                  container->id, host.HostOf(source), watched.pair->rail, tenant.ScaledWeight(),
                  tenant.guaranteed_bits, own.ScaledWeight(), own.guaranteed_bits,
                  aggregate.ingress, aggregate.bits, Period(),
                  aggregate.is_bursty || now < aggregate.pauses_until, aggregate.hindrance});
}

void Aggregates::OnMessage(NodeId from, const peer::Allowance& allowance) {
  const Watched* watched = Find(watched_, allowance.aggregate);
  if (watched == nullptr || Raw(allowance.venue) >= kVenues.size()) return;
  Aggregate::Dealings& dealings = watched->aggregate->dealings[Raw(allowance.venue)];
  if (dealings.arbiter != from) return;
  dealings.allowance = allowance;
  dealings.heard_at = runtime_.now();
  ApplyCaps(*watched);
}

void Aggregates::ApplyCaps(const Watched& watched) {
  Aggregate& aggregate = *watched.aggregate;
  const auto& [at_receiver, in_fabric] = aggregate.dealings;
  peer::Allowance least = at_receiver.allowance;
  if (least.bits == 0 && aggregate.ingress.limits())
    least = {.bits = FirstAllowance(aggregate.ingress), .cause = Hindrance::kIngress};
  if (in_fabric.allowance.bits - 1 < least.bits - 1) least = in_fabric.allowance;
  AggregatePair& pair = *watched.pair;
  aggregate.has_rivals = at_receiver.allowance.has_rivals || in_fabric.allowance.has_rivals;
  const Aggregate& other = &aggregate == &pair.read ? pair.written : pair.read;
  pair.is_paced = least.bits != 0 || aggregate.has_rivals || other.cap.limits() || other.has_rivals;
  if (least.bits == 0 && !aggregate.cap.limits()) return;
  const bool is_new = !aggregate.cap.limits();
  aggregate.cap.SetRate(static_cast<double>(least.bits) / 8, runtime_.now());
  if (is_new) aggregate.cap.SetPaidUntil(runtime_.now());
  aggregate.cause = least.cause;
  on_new_cap_(watched.pair);
}

}  // namespace freeflow::shares
