#include "sim/scenario/migration_reader.h"

#include <fmt/format.h>

#include <algorithm>

#include "ffo/base/names/names.h"
#include "sim/scenario/hosts_reader.h"

namespace freeflow::sim {
namespace {

constexpr uint64_t kMaxCopyRounds = 100;
constexpr uint64_t kMaxMigrationsAtOnce = 1024;
constexpr Picos kLongestArbiterDelay = std::chrono::seconds(5);

// Written as tenant/container@host.
std::optional<uint32_t> ReadContainer(Source& source, const Source::Value& value,
                                      const Scenario& scenario) {
  const std::optional<std::string> text = source.ReadText(value);
  if (!text) return std::nullopt;
  const std::string_view name = std::string_view(*text).substr(text->find('/') + 1);
  for (uint32_t i = 0; i < scenario.workload_containers; ++i) {
    if (name.starts_with(scenario.containers[i].name) && scenario.LabelOf(i) == *text) return i;
  }
  source.Complain(value, fmt::format("no workload has the container {}; write its tenant, its name "
                                     "and the host on which it starts, such as {}",
                                     ffo::Quoted(*text), scenario.LabelOf(0)));
  return std::nullopt;
}

// Checks the keys against each other, and readies the hosts to copy memory.
Result<> CompleteRelocation(Relocation& relocation, Roster& roster) {
  const Scenario& scenario = roster.scenario();
  if (relocation.writable_bytes > relocation.memory_bytes)
    return Failure{"`writable` is a part of `memory`; make it no larger than that"};
  if (relocation.at >= scenario.duration)
    return Failure{"this comes after the run's end; make `duration` longer than its `at`"};
  if (relocation.container) {
    if (relocation.to.size() != 1) return Failure{"a migration needs `to`, with one host"};
    relocation.from = scenario.containers[*relocation.container].host;
  } else {
    if (relocation.to.empty()) relocation.to = AllHosts(scenario);
    std::erase(relocation.to, relocation.from);
    if (relocation.to.empty())
      return Failure{"the containers have nowhere to go; name another host in `to`"};
  }
  for (const Node to : relocation.to) {
    RETURN_IF_ERROR(roster.AddCopiers(relocation.from, to));
  }
  return {};
}

void ReadRelocation(Source& source, const Source::Value& value, Roster& roster) {
  Scenario& scenario = roster.scenario();
  Relocation relocation;
  const bool drains = !Source::Peek(value, "move");
  Source::Fields fields = {{"at", source.Span(relocation.at)},
                           {"to", HostsInto(relocation.to, source, roster)},
                           {"memory", source.Size(relocation.memory_bytes, 0, kMaxFlowBytes)},
                           {"writable", source.Size(relocation.writable_bytes, 0, kMaxFlowBytes)},
                           {"dirty_rate", source.Rate(relocation.dirty_bits, 0)}};
  if (drains) {
    fields.emplace_back("drain", source.Count(relocation.from, 0, UINT32_MAX));
    fields.emplace_back("at_once", source.Count(relocation.at_once, 1, kMaxMigrationsAtOnce));
  } else {
    fields.emplace_back("move", [&](const Source::Value& name) {
      relocation.container = ReadContainer(source, name, scenario);
    });
  }
  const std::string_view what = drains ? "a drain" : "a migration";
  source.ReadMap(value, what, fields, "at");
  if (!Source::Peek(value, "memory"))
    source.Complain(value, fmt::format("{} needs `memory`, the size of a container's", what));
  if (!source.outcome()) return;
  Result<> checked = drains ? roster.CheckHost(relocation.from) : Result<>();
  if (checked) checked = CompleteRelocation(relocation, roster);
  if (!checked) return source.Complain(value, checked.error().message);
  scenario.relocations.push_back(std::move(relocation));
}

}  // namespace

void ReadMigration(Source& source, const Source::Value& value, Migration& migration) {
  source.ReadMap(
      value, "`migration`",
      {{"rounds", source.Count(migration.rounds, 0, kMaxCopyRounds)},
       {"stop_below", source.Size(migration.stop_below_bytes, 0, kMaxFlowBytes)},
       {"management_rate", source.Rate(migration.management_bits)},
       {"arbiter_delay", source.Span(migration.arbiter_delay, {}, kLongestArbiterDelay)}});
}

bool IsRelocation(const Source::Value& event) {
  return Source::Peek(event, "move") || Source::Peek(event, "drain");
}

void ReadRelocations(Source& source, const std::vector<Source::Value>& events, Roster& roster) {
  Scenario& scenario = roster.scenario();
  scenario.workload_containers = scenario.containers.size();
  if (!events.empty() && std::ranges::count(scenario.tenants, kCopyTenant) != 0)
    return source.Complain(
        events.front(), fmt::format("the tenant `{}` copies the memory of containers that migrate; "
                                    "give the workloads another",
                                    kCopyTenant));
  uint64_t migrations = 0;
  for (const Source::Value& event : events) {
    ReadRelocation(source, event, roster);
    if (!source.outcome()) return;
    migrations += scenario.relocations.back().container ? 1 : scenario.workload_containers;
    if (migrations > kMaxMoves)
      return source.Complain(event,
                             fmt::format("the scenario may have more than {} migrations, the "
                                         "limit; use fewer drains or containers",
                                         kMaxMoves));
  }
  if (const Result<> kept = roster.KeepMigrantsOffInnerLinks(); !kept)
    source.Complain(events.front(), kept.error().message);
  std::ranges::stable_sort(scenario.relocations, {}, &Relocation::at);
}

}  // namespace freeflow::sim
