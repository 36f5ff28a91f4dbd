#include "sim/results/summary.h"

#include <fmt/format.h>

#include <map>
#include <numeric>

#include "sim/results/migration_rows.h"
#include "sim/results/statistics.h"

namespace freeflow::sim {
namespace {

Picos SpanOf(const Window& window) { return window.end - window.begin; }

Json IndexOf(const Window& window, const std::vector<Total>& parties) {
  Fairness fairness(SpanOf(window));
  for (const Total& party : parties) fairness.Add(party);
  return fairness.index() ? Json(*fairness.index()) : Json();
}

Json SpreadOf(std::vector<double> values) {
  if (values.empty()) return {};
  std::ranges::sort(values);
  return {{"min", values.front()},
          {"mean", std::reduce(values.begin(), values.end()) / static_cast<double>(values.size())},
          {"p50", Percentile(values, 50)},
          {"p99", Percentile(values, 99)},
          {"max", values.back()}};
}

// Among the tenants whose data leaves one host, or reaches one, for each host that several share.
Json AtHosts(const Scenario& scenario, const Window& window, bool leaving) {
  std::map<Node, std::map<uint32_t, Total>> hosts;
  for (size_t i = 0; i < scenario.connections.size(); ++i) {
    const Connection& connection = scenario.connections[i];
    if (connection.inner) continue;
    const bool reads = scenario.workloads[connection.workload].opcode == Opcode::kRead;
    const Container& end = scenario.containers[leaving != reads ? connection.from : connection.to];
    Total& total = hosts[end.host][end.tenant];
    total = {total.bytes + window.connections[i].bytes,
             std::max(total.busy, window.connections[i].busy)};
  }
  std::map<Node, std::vector<double>> busy;
  for (const PortUse& port : window.ports) {
    if (!port.is_inner)
      busy[leaving ? port.from : port.to].push_back(PartOf(port.counters.busy, SpanOf(window)));
  }
  std::vector<double> indices;
  std::vector<double> uses;
  for (const auto& [host, tenants] : hosts) {
    Fairness fairness(SpanOf(window));
    for (const auto& [tenant, total] : tenants) fairness.Add(total);
    if (!fairness.index()) continue;
    indices.push_back(*fairness.index());
    uses.push_back(SpreadOf(busy[host])["mean"]);
  }
  if (indices.empty()) return {};
  return {{"hosts", indices.size()}, {"index", SpreadOf(indices)}, {"link_use", SpreadOf(uses)}};
}

Json FabricOf(const Observations& seen) {
  const roce::FabricCounters& counters = seen.samples.back().counters;
  Json drops;
  for (size_t i = 0; const char* cause : {"buffer_full", "loss", "link_down", "no_route"})
    drops[cause] = counters.drops.at(i++);
  return {{"data_packets", counters.data_packets},
          {"resent_packets", counters.resent_packets},
          {"timeouts", counters.timeouts},
          {"marks", counters.marks},
          {"pauses", counters.pauses},
          {"drops", drops},
          {"longest_queue_bytes",
           std::ranges::max(seen.samples, {}, &Sample::longest_queue).longest_queue},
          {"wire_bytes",
           {{"sent", counters.sent_bytes},
            {"delivered", counters.delivered_bytes},
            {"dropped", counters.dropped_bytes},
            {"in_fabric", seen.bytes_in_fabric}}}};
}

Json TenantsOf(const Scenario& scenario, const Observations& seen) {
  std::vector<uint64_t> connections(scenario.tenants.size());
  for (const Connection& connection : scenario.connections)
    ++connections[scenario.containers[connection.from].tenant];
  Json tenants = Json::array();
  for (size_t i = 0; i < connections.size(); ++i)
    tenants.push_back({{"name", scenario.tenants[i]},
                       {"connections", connections[i]},
                       {"bytes", seen.samples.back().tenants[i].bytes},
                       {"gbps", Gigabits(seen.window.tenants[i].bytes, SpanOf(seen.window))}});
  return tenants;
}

// Those that began after the warm-up.
Json IterationTimesOf(const Workload& workload, const Observations& seen) {
  std::vector<double> times_us;
  for (const Iteration& iteration : IterationsOf(workload, seen)) {
    if (iteration.start >= seen.window.begin)
      times_us.push_back(Microseconds(iteration.end - iteration.start));
  }
  return SpreadOf(times_us);
}

Json WorkloadsOf(const Scenario& scenario, const Observations& seen,
                 const std::vector<Completion>& completions) {
  struct Figures {
    uint64_t flows = 0;
    uint64_t bytes = 0;
    Picos first = kNoTime;
    Picos last{};
    std::vector<double> times_us;
    std::vector<double> slowdowns;
  };
  std::vector<Figures> totals(scenario.workloads.size());
  for (size_t i = 0; i < scenario.connections.size(); ++i) {
    Figures& figures = totals[scenario.connections[i].workload];
    figures.flows += scenario.connections[i].flows;
    figures.bytes += seen.window.connections[i].bytes;
  }
  for (const Completion& done : completions) {
    Figures& figures = totals[scenario.connections[scenario.flows[done.flow].connection].workload];
    const FlowRecord& record = seen.flows[done.flow];
    figures.first = std::min(figures.first, record.start);
    figures.last = record.end;
    if (record.start < seen.window.begin) continue;
    figures.times_us.push_back(Microseconds(done.time));
    figures.slowdowns.push_back(done.slowdown());
  }
  Json workloads = Json::array();
  for (size_t i = 0; const Figures& figures : totals) {
    const Workload& workload = scenario.workloads[i++];
    workloads.push_back(
        {{"name", workload.name},
         {"flows", figures.flows},
         {"gbps", Gigabits(figures.bytes, SpanOf(seen.window))},
         {"span_us",
          figures.first == kNoTime ? Json() : Json(Microseconds(figures.last - figures.first))},
         {"fct_us", SpreadOf(figures.times_us)},
         {"slowdown", SpreadOf(figures.slowdowns)},
         {"iteration_us", IterationTimesOf(workload, seen)}});
  }
  return workloads;
}

Json WarningsOf(const Scenario& scenario, const Observations& seen) {
  Json warnings = scenario.warnings;
  std::ranges::copy(seen.warnings, std::back_inserter(warnings));
  if (seen.end == Observations::End::kStalled)
    warnings.push_back(
        "the fabric has stopped with flows unfinished, as in a deadlock of PFC; links.csv shows "
        "the paused ports");
  if (seen.window.begin < scenario.warm_up)
    warnings.push_back("all flows ended during the warm-up, so the figures cover the whole run");
  if (seen.pfc.size() == Observations::kMaxPfcEvents)
    warnings.push_back(fmt::format("pfc.txt has only the first {} events", seen.pfc.size()));
  return warnings;
}

}  // namespace

Json Summarize(const Scenario& scenario, const Observations& seen,
               const std::vector<Completion>& completions) {
  const Window& window = seen.window;
  const auto switches = std::ranges::count(scenario.topology.is_switch, true);
  std::map<std::string_view, uint64_t> outcomes;
  for (const FlowRecord& record : seen.flows) ++outcomes[record.outcome];
  Json migrations = Json::array();
  for (const MigrationRecord& record : seen.migrations)
    migrations.push_back(RowOf(scenario, record));
  const auto bytes_of = [](const std::vector<Total>& tenants) {
    return std::transform_reduce(tenants.begin(), tenants.end(), uint64_t{0}, std::plus(),
                                 [](const Total& total) { return total.bytes; });
  };
  return {{"version", kResultsVersion},
          {"simulated", true},
          {"title", scenario.title},
          {"seed", scenario.seed},
          {"scheduler", scenario.scheduler},
          {"congestion_control", scenario.fabric.scheme->name},
          {"hosts", std::ssize(scenario.topology.is_switch) - switches},
          {"switches", switches},
          {"ended", std::array{"finished", "duration", "stalled"}.at(Raw(seen.end))},
          {"window_us", {Microseconds(window.begin), Microseconds(window.end)}},
          {"flows", seen.flows.size()},
          {"outcomes", outcomes},
          {"bytes", bytes_of(seen.samples.back().tenants)},
          {"gbps", Gigabits(bytes_of(window.tenants), SpanOf(window))},
          {"fairness",
           {{"tenants", IndexOf(window, window.tenants)},
            {"connections", IndexOf(window, window.connections)},
            {"sending_hosts", AtHosts(scenario, window, true)},
            {"receiving_hosts", AtHosts(scenario, window, false)}}},
          {"fabric", FabricOf(seen)},
          {"tenants", TenantsOf(scenario, seen)},
          {"workloads", WorkloadsOf(scenario, seen, completions)},
          {"moves", migrations},
          {"warnings", WarningsOf(scenario, seen)}};
}

std::string Describe(const Json& summary) {
  std::vector<std::string> outcomes;
  for (const auto& outcome : summary["outcomes"].items())
    outcomes.push_back(fmt::format("{} {}", outcome.value().get<uint64_t>(), outcome.key()));
  uint64_t drops = 0;
  for (const Json& count : summary["fabric"]["drops"]) drops += count.get<uint64_t>();
  std::string text;
  for (const Json& workload : summary["workloads"]) {
    if (const Json& time = workload["iteration_us"]; !time.is_null())
      text += fmt::format("An iteration of {} takes {:.5g} ms. ",
                          workload["name"].get<std::string>(), time["mean"].get<double>() / 1000);
  }
  text += fmt::format("Flows: {}. {:.4g} Gbit/s, {} pauses, {} drops.", fmt::join(outcomes, ", "),
                      summary["gbps"].get<double>(), summary["fabric"]["pauses"].get<uint64_t>(),
                      drops);
  std::map<std::string, uint64_t> migrations;
  for (const Json& migration : summary["moves"])
    ++migrations[migration["outcome"].get<std::string>()];
  outcomes.clear();
  for (const auto& [outcome, count] : migrations)
    outcomes.push_back(fmt::format("{} {}", count, outcome));
  if (!migrations.empty()) text += fmt::format(" Moves: {}.", fmt::join(outcomes, ", "));
  for (const char* among : {"tenants", "connections"}) {
    if (const Json& index = summary["fairness"][among]; !index.is_null())
      return text + fmt::format(" Jain's index of {} {:.4f}.", among, index.get<double>());
  }
  return text;
}

}  // namespace freeflow::sim
