#include "sim/engine/run.h"

#include <algorithm>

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

Sample SampleOf(Traffic& traffic) {
  roce::Network& network = traffic.network();
  return {network.clock.now(), network.TakeLongestQueue(), network.counters,
          TotalsOf(traffic.tenants(), network.clock.now())};
}

// There is an odd number of them.
void KeepEveryOther(std::vector<Sample>& samples) {
  for (size_t i = 2; i < samples.size(); i += 2) {
    samples[i].longest_queue = std::max(samples[i].longest_queue, samples[i - 1].longest_queue);
    samples[i / 2] = std::move(samples[i]);
  }
  samples.resize(samples.size() / 2 + 1);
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
  for (const Workload& workload : scenario.workloads) {
    if (workload.stop != kNoTime) last = std::max(last, workload.stop);
  }
  return scenario.duration != kNoTime || last == Picos{} ? scenario.duration : last;
}

}  // namespace

Observations Run(const Scenario& scenario, const std::function<void(double)>& progress) {
  Observations seen;
  Traffic traffic(scenario);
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
  before.end = seen.samples.emplace_back(SampleOf(traffic)).at = origin;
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
    seen.samples.push_back(SampleOf(traffic));
    if (seen.samples.size() > most_samples) {
      KeepEveryOther(seen.samples);
      interval *= 2;
    }
  } while (goes_on());

  using enum Observations::End;
  seen.end = traffic.has_ended() ? kFinished : clock.now() < end ? kStalled : kDuration;
  seen.flows = traffic.records();
  seen.migrations = traffic.migrations();
  seen.window = Between(before, WindowUpToNow(traffic));
  seen.bytes_in_fabric = traffic.network().CountBytesInFabric();
  return seen;
}

}  // namespace freeflow::sim
