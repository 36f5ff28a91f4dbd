#include "sim/engine/run.h"

#include <algorithm>

#include "sim/engine/captures.h"

namespace freeflow::sim {
namespace {

constexpr int64_t kUsualSamples = 100;
constexpr size_t kMaxSamples = 2048;
constexpr Picos kShortestSample = std::chrono::microseconds(10);

std::vector<Total> TotalsOf(const std::vector<Meter>& meters, Picos now) {
  std::vector<Total> totals;
  totals.reserve(meters.size());
  for (const Meter& meter : meters)
    totals.push_back({meter.bytes, meter.busy.Read(roce::TimeOf(now))});
  return totals;
}

Window WindowUpToNow(Traffic& traffic) {
  const Picos now = traffic.network().clock.now();
  Window window{{}, now, TotalsOf(traffic.tenants(), now), TotalsOf(traffic.connections(), now)};
  for (const roce::Port& port : traffic.network().ports())
    window.ports.push_back({port.node(), port.peer().node(), port.counters()});
  for (const InnerLinks::Direction& inner : traffic.inner_links().directions())
    window.ports.push_back({inner.link.a, inner.link.b, inner.counters, true});
  return window;
}

Window Between(const Window& earlier, Window later) {
  later.begin = earlier.end;
  std::ranges::transform(later.tenants, earlier.tenants, later.tenants.begin(), std::minus());
  std::ranges::transform(later.connections, earlier.connections, later.connections.begin(),
                         std::minus());
  for (size_t i = 0; i < later.ports.size(); ++i) {
    roce::Port::Counters& now = later.ports[i].counters;
    const roce::Port::Counters& then = earlier.ports[i].counters;
    now = {now.sent_bytes - then.sent_bytes, now.pauses - then.pauses, now.busy - then.busy,
           now.paused - then.paused};
  }
  return later;
}

Sample SampleOf(const Scenario& scenario, Traffic& traffic) {
  roce::Network& network = traffic.network();
  std::vector<roce::Switch::Backlog> queues;
  for (const auto& [node, peer] : scenario.recording.queues) {
    roce::Switch::Backlog& sum = queues.emplace_back();
    for (const roce::Port* port : network.PortsOf(node)) {
      if (port->peer().node() != peer) continue;
      sum.bytes += network.BacklogOf(*port).bytes;
      sum.longest_bytes += network.BacklogOf(*port).longest_bytes;
    }
  }
  return {network.clock.now(),
          network.EndSample(),
          network.counters,
          TotalsOf(traffic.tenants(), network.clock.now()),
          queues,
          traffic.TakeDeliveries()};
}

void Absorb(const Sample& earlier, Sample& later) {
  later.longest_queue = std::max(later.longest_queue, earlier.longest_queue);
  for (size_t i = 0; i < later.queues.size(); ++i)
    later.queues[i].longest_bytes =
        std::max(later.queues[i].longest_bytes, earlier.queues[i].longest_bytes);
  std::vector<Delivery> both;
  std::ranges::merge(earlier.deliveries, std::exchange(later.deliveries, {}),
                     std::back_inserter(both), {}, &Delivery::connection, &Delivery::connection);
  for (const Delivery& one : both) {
    if (later.deliveries.empty() || later.deliveries.back().connection != one.connection)
      later.deliveries.push_back({one.connection, 0});
    later.deliveries.back().bytes += one.bytes;
  }
}

// Returns true if it has made the samples twice as long.
bool AddSample(Sample sample, size_t most, Observations& seen) {
  std::vector<Sample>& samples = seen.samples;
  samples.push_back(std::move(sample));
  size_t deliveries = 0;
  for (const Sample& one : samples) deliveries += one.deliveries.size();
  if (samples.size() % 2 == 0 ||
      (samples.size() <= most && deliveries <= Observations::kMaxDeliveries))
    return false;
  for (size_t i = 2; i < samples.size(); i += 2) {
    Absorb(samples[i - 1], samples[i]);
    samples[i / 2] = std::move(samples[i]);
  }
  samples.resize(samples.size() / 2 + 1);
  return true;
}

// Infinite if a flow is endless.
double BytesOf(const Scenario& scenario) {
  double bytes = 1;
  for (const Flow& flow : scenario.flows)
    bytes += flow.bytes == Flow::kEndless ? HUGE_VAL : static_cast<double>(flow.bytes);
  return bytes;
}

// For the progress. A flow that is endless has a `stop`, if there is no duration.
Picos ExpectedEnd(const Scenario& scenario) {
  Picos last{};
  for (const Flow& flow : scenario.flows) {
    const Picos stop = scenario.connections[flow.connection].stop;
    if (flow.bytes == Flow::kEndless && stop != kNoTime) last = std::max(last, stop);
  }
  return scenario.duration != kNoTime || last == Picos{} ? scenario.duration : last;
}

}  // namespace

Result<Observations> Run(const Scenario& scenario, const std::filesystem::path& folder,
                         const std::function<void(double)>& progress) {
  Observations seen;
  Traffic traffic(scenario);
  Captures captures(scenario.recording, folder, traffic.network());
  roce::Clock& clock = traffic.network().clock;
  traffic.network().on_pfc = [&](const roce::Port& port, bool pause) {
    if (seen.pfc.size() < Observations::kMaxPfcEvents)
      seen.pfc.push_back({clock.now(), port.node(), port.number(), pause});
  };

  const Picos origin = traffic.first_start();
  const Picos end = std::min(scenario.duration, kLongestTime + std::chrono::hours(1));
  const Picos expected_end = ExpectedEnd(scenario);
  const double bytes = BytesOf(scenario);
  const size_t most_samples = scenario.sample ? kMaxSamples : 2 * kUsualSamples;
  Picos interval = scenario.sample.value_or(
      std::max(kShortestSample,
               expected_end == kNoTime ? Picos{} : (expected_end - origin) / kUsualSamples));

  // Nothing moves before the origin, so the counts of time 0 are its own.
  Window before = WindowUpToNow(traffic);
  before.end = seen.samples.emplace_back(SampleOf(scenario, traffic)).at = origin;
  roce::Alarm warmed_up(clock, [&] { before = WindowUpToNow(traffic); });
  if (scenario.warm_up > origin) warmed_up.Set(scenario.warm_up);

  const auto goes_on = [&] { return !traffic.has_ended() && clock.now() < end && !clock.idle(); };
  do {
    const Picos next = seen.samples.back().at + interval;
    // No sliver is left over for the last sample.
    const Picos until = next + interval / 100 >= end ? end : next;
    // In steps, so that the progress moves even if a sample takes hours.
    while (goes_on() && clock.now() < until) {
      const Picos step = std::max(kShortestSample, (clock.now() - origin) / 64);
      clock.RunUntil(std::min(until, std::max(clock.now(), origin) + step));
      progress(
          std::max(roce::SecondsIn(clock.now() - origin) / roce::SecondsIn(expected_end - origin),
                   static_cast<double>(traffic.bytes()) / bytes));
    }
    if (AddSample(SampleOf(scenario, traffic), most_samples, seen)) interval *= 2;
  } while (goes_on());

  using enum Observations::End;
  seen.end = traffic.has_ended() ? kFinished : clock.now() < end ? kStalled : kDuration;
  seen.flows = traffic.records();
  seen.gates_opened_at = traffic.gates_opened_at();
  seen.migrations = traffic.migrations();
  seen.window = Between(before, WindowUpToNow(traffic));
  seen.bytes_in_fabric = traffic.network().CountBytesInFabric();
  RETURN_IF_ERROR(captures.Finish(seen.warnings));
  return seen;
}

}  // namespace freeflow::sim
