#include "sim/scenario/reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/sched/policies.h"
#include "ffo/policy/reader.h"
#include "sim/scenario/fabric_reader.h"
#include "sim/scenario/migration_reader.h"
#include "sim/scenario/topology_reader.h"
#include "sim/scenario/workload_reader.h"

namespace freeflow::sim {
namespace {

constexpr size_t kMaxWorkloads = 4096;
constexpr size_t kMaxEvents = 4096;
constexpr size_t kMaxRecordedQueues = 256;
constexpr size_t kMaxCaptures = 16;
constexpr size_t kMaxTitleBytes = 200;
// A QP waits 50 ms for its peer's router.
constexpr Picos kLongestControlDelay = std::chrono::milliseconds(5);

// In the scenario itself, or in a file that it names.
records::Policy ReadPolicyAt(Source& source, const Source::Value& value, Scenario& scenario) {
  const bool named = value.node.IsScalar();
  const std::optional<Source::File> file = named ? source.ReadNamedFile(value) : std::nullopt;
  if (named && !file) return {};
  const Result<ffo::PolicyFile> read = named ? ffo::ReadPolicy(file->path, std::string(file->text))
                                             : ffo::ReadPolicy(source.name(), value);
  if (!read) {
    source.Adopt(read.error());
    return {};
  }
  std::ranges::copy(read->warnings, std::back_inserter(scenario.warnings));
  return read->policy;
}

void ReadRecording(Source& source, const Source::Value& value, Scenario& scenario) {
  Recording& recording = scenario.recording;
  const auto queue = [&](const Source::Value& item) {
    recording.queues.push_back(ReadSwitchPort(source, item, scenario.topology));
  };
  const auto capture = [&](const Source::Value& item) {
    const std::vector<Node> nodes = ReadLinks(source, item, 2, scenario.topology).nodes;
    const Recording::Ends ends = std::minmax(nodes[0], nodes[1]);
    if (std::ranges::count(recording.captures, ends) == 0) recording.captures.push_back(ends);
  };
  source.ReadMap(value, "`record`",
                 {{"queues", source.List(kMaxRecordedQueues, queue)},
                  {"pcap", source.List(kMaxCaptures, capture)}});
}

void ReadEvent(Source& source, const Source::Value& value, Scenario& scenario) {
  using Value = Source::Value;
  Picos at{};
  LinkChange change;
  std::optional<records::Policy> policy;
  int subjects = 0;
  const auto links = [&](size_t nodes) {
    return [&, nodes](const Value& given) {
      ++subjects;
      change.links = ReadLinks(source, given, nodes, scenario.topology).links;
    };
  };
  source.ReadMap(
      value, "an event",
      {{"at", source.Span(at)},
       {"policy", [&](const Value& given) { policy = ReadPolicyAt(source, given, scenario); }},
       {"link", links(2)},
       {"node", links(1)},
       {"state",
        [&](const Value& given) { change.up = source.ReadChoice(given, {"up", "down"}) == 0; }},
       {"loss", source.Fraction(change.loss)},
       // Never called. They are here for the complaint about an unknown key.
       {"move", nullptr},
       {"drain", nullptr}},
      "at");
  if (subjects + policy.has_value() != 1 || (change.up || change.loss) == policy.has_value())
    return source.Complain(value,
                           "an event has a `policy`; or a `link` or a `node`, with its `state` or "
                           "`loss`; or a `move` or a `drain`");
  scenario.events.push_back(policy ? Event{at, *policy} : Event{at, change});
}

void ReadRouter(Source& source, const Source::Value& value, Scenario& scenario) {
  source.ReadMap(
      value, "the router",
      {{"scheduler", source.Among(scenario.scheduler, Policies())},
       {"message_delay", source.Span(scenario.message_delay, {}, kLongestControlDelay)},
       {"control_delay", source.Span(scenario.fabric.control_delay, {}, kLongestControlDelay)}});
}

// A real cluster's policy names its own hosts and containers, which would have no effect here.
void WarnOfStrangers(const records::Policy& policy, Scenario& scenario) {
  std::set<std::string> names;
  for (const Container& container : scenario.containers) {
    names.insert(scenario.tenants[container.tenant] + "/" + container.name);
    names.insert(HostName(container.host));
  }
  std::vector<std::string> strangers;
  for (const records::HostPolicy& host : policy.hosts()) strangers.push_back(host.name());
  for (const records::TenantPolicy& tenant : policy.tenants()) {
    for (const records::ContainerPolicy& container : tenant.containers())
      strangers.push_back(tenant.name() + "/" + container.name());
  }
  std::erase_if(strangers, [&](const std::string& name) { return names.contains(name); });
  if (strangers.empty()) return;
  scenario.warnings.push_back(fmt::format(
      "the policy names {}{}, which no workload uses; hosts are host0, host1 and so on, and a "
      "workload's containers are `main` unless it has a `container`",
      strangers[0], strangers.size() > 1 ? fmt::format(" and {} more", strangers.size() - 1) : ""));
}

void CheckWhole(Source& source, const Source::Value& root, const Scenario& scenario) {
  const auto place = [&](const char* key) { return Source::Peek(root, key).value_or(root); };
  if (scenario.title.size() > kMaxTitleBytes)
    source.Complain(place("title"), fmt::format("a title may have {} bytes", kMaxTitleBytes));
  if (scenario.warm_up >= scenario.duration)
    source.Complain(place("warm_up"), "`warm_up` must be shorter than `duration`");
  const Picos first = scenario.FirstStart();
  if (first == kNoTime) {
    source.Complain(place("workloads"), "there is no flow to simulate; add some");
  } else if (first >= scenario.duration) {
    source.Complain(place("duration"),
                    fmt::format("the first flow starts at {}; make `duration` longer than that",
                                ffo::FormatDuration(first.count())));
  }
}

}  // namespace

Result<Scenario> ReadScenario(Source source, const Source::Value& root) {
  using Value = Source::Value;
  Scenario scenario{.title = std::filesystem::path(source.name()).stem(),
                    .scheduler = Policies().front().name};
  std::optional<Value> fabric;
  std::optional<Value> recording;
  std::optional<Value> events;
  std::optional<Value> workloads;
  uint64_t version = 0;
  source.ReadMap(
      root, "a scenario",
      {{"version", source.Count(version, kScenarioVersion, kScenarioVersion)},
       {"title", source.Text(scenario.title)},
       {"seed", source.Count(scenario.seed, 0, UINT32_MAX)},
       {"duration", source.Span(scenario.duration, std::chrono::microseconds(1))},
       {"warm_up", source.Span(scenario.warm_up)},
       {"sample", source.Span(scenario.sample, std::chrono::nanoseconds(100))},
       {"topology", [&](const Value& value) { ReadTopology(source, value, scenario); }},
       {"fabric", Source::Keep(fabric)},
       {"record", Source::Keep(recording)},
       {"router", [&](const Value& value) { ReadRouter(source, value, scenario); }},
       {"policy",
        [&](const Value& value) { scenario.policy = ReadPolicyAt(source, value, scenario); }},
       {"migration", [&](const Value& value) { ReadMigration(source, value, scenario.migration); }},
       {"workloads", Source::Keep(workloads)},
       {"events", Source::Keep(events)},
       {"sweep", [](const Value&) {}}},
      "topology");
  if (fabric) ReadFabric(source, *fabric, scenario);
  if (recording) ReadRecording(source, *recording, scenario);
  RETURN_IF_ERROR(source.outcome());

  std::vector<Value> relocations;
  if (events)
    source.ReadList(*events, kMaxEvents, [&](const Value& item) {
      IsRelocation(item) ? relocations.push_back(item) : ReadEvent(source, item, scenario);
    });
  std::ranges::stable_sort(scenario.events, {}, &Event::at);
  Roster roster(scenario);
  if (workloads)
    source.ReadList(*workloads, kMaxWorkloads,
                    [&](const Value& item) { ReadWorkload(source, item, roster); });
  if (source.outcome()) CheckWhole(source, root, scenario);
  if (source.outcome()) ReadRelocations(source, relocations, roster);
  RETURN_IF_ERROR(source.outcome());
  WarnOfStrangers(scenario.policy, scenario);
  for (const Event& event : scenario.events) {
    if (const auto* policy = std::get_if<records::Policy>(&event.change))
      WarnOfStrangers(*policy, scenario);
  }
  return scenario;
}

}  // namespace freeflow::sim
