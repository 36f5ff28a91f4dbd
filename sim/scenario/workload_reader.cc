#include "sim/scenario/workload_reader.h"

#include <fmt/format.h>

#include <algorithm>

#include "ffo/base/names/names.h"
#include "sim/scenario/hosts_reader.h"
#include "sim/scenario/patterns.h"

namespace freeflow::sim {
namespace {

struct Kind {
  std::string_view name;
  std::vector<std::string_view> required;
  std::vector<std::string_view> optional;
  Result<> (*add)(const Pattern&, Roster&);  // null for a file
};

const std::vector<Kind>& Kinds() {
  static const std::vector<Kind> kinds = {
      {"long", {"from", "to"}, {"flows", "bytes", "start", "stop"}, AddPairs},
      {"periodic",
       {"from", "to", "bytes", "every"},
       {"flows", "rounds", "start", "stop"},
       AddPairs},
      {"incast",
       {"from", "to"},
       {"flows", "bytes", "rounds", "every", "start", "stop"},
       AddEveryPair},
      {"all-to-all",
       {"hosts"},
       {"flows", "bytes", "rounds", "every", "start", "stop"},
       AddEveryPair},
      {"all-reduce", {"hosts", "bytes"}, {"rounds", "start"}, AddAllReduce},
      {"poisson", {"load"}, {"from", "to", "sizes", "bytes", "start", "stop"}, AddPoisson},
      {"file", {"file"}, {}, nullptr}};
  return kinds;
}

class WorkloadReader {
 public:
  using Value = Source::Value;

  WorkloadReader(Source& source, Roster& roster, const Kind& kind)
      : source_(source), roster_(roster), scenario_(roster.scenario()), kind_(kind) {}

  void Read(const Value& value) {
    workload_.name = fmt::format("{}-{}", kind_.name, scenario_.workloads.size() + 1);
    if (kind_.add == nullptr) pattern_.owner.tenant.clear();
    source_.ReadMap(value, fmt::format("a workload of the kind {}", kind_.name), Fields());
    for (const std::string_view key : kind_.required) {
      if (!Source::Peek(value, std::string(key)))
        source_.Complain(value, fmt::format("this workload needs `{}`", key));
    }
    if (!source_.outcome()) return;
    Result<> added = Complete();
    if (added) {
      roster_.BeginWorkload(workload_);
      if (kind_.add == nullptr) return AddFile();
      added = kind_.add(pattern_, roster_);
    }
    if (!added) source_.Complain(value, added.error().message);
  }

 private:
  Source::Fields Fields() {
    Source::Fields fields = {
        {"from", Hosts(pattern_.from)},
        {"to", Hosts(pattern_.to)},
        {"hosts", Hosts(pattern_.from)},
        {"flows", source_.Count(pattern_.flows, 1, kMaxFlows)},
        {"bytes", source_.Size(pattern_.bytes, 0, kMaxFlowBytes)},
        {"rounds", source_.Count(pattern_.rounds, 1, kMaxFlows)},
        {"every", source_.Span(pattern_.every, std::chrono::nanoseconds(1))},
        {"start", source_.Span(pattern_.start)},
        {"stop", source_.Span(pattern_.end)},
        {"load", source_.Fraction(pattern_.load, false)},
        {"sizes", [this](const Value& name) { ReadSizes(name); }},
        {"file", [this](const Value& name) { file_ = source_.ReadNamedFile(name); }}};
    std::erase_if(fields, [&](const auto& field) {
      return std::ranges::count(kind_.required, field.first) +
                 std::ranges::count(kind_.optional, field.first) ==
             0;
    });
    const auto opcode = [this](const Value& value) {
      workload_.opcode = std::array{Opcode::kWrite, Opcode::kSend, Opcode::kRead}.at(
          source_.ReadChoice(value, {"write", "send", "read"}).value_or(0));
    };
    fields.insert(fields.end(), {{"kind", [](const Value&) {}},
                                 {"name", source_.Text(workload_.name)},
                                 {"tenant", source_.Text(pattern_.owner.tenant)},
                                 {"container", source_.Text(pattern_.owner.container)},
                                 {"opcode", opcode},
                                 {"message", source_.Size(workload_.message_bytes, 1, 1 << 30)},
                                 {"depth", source_.Count(workload_.depth, 1, 1024)}});
    return fields;
  }

  Source::Handler Hosts(std::vector<Node>& hosts) { return HostsInto(hosts, source_, roster_); }

  void ReadSizes(const Value& name) {
    const std::optional<Source::File> file = source_.ReadNamedFile(name);
    if (!file) return;
    const Result<SizeDistribution> sizes = SizeDistribution::Read({file->path, file->text});
    if (!sizes) return source_.Adopt(sizes.error());
    pattern_.sizes = *sizes;
  }

  // Fills in what follows from the keys, and checks them against each other.
  Result<> Complete() {
    RETURN_IF_ERROR(ffo::CheckName("workload", workload_.name));
    if (std::ranges::count(scenario_.workloads, workload_.name, &Workload::name) != 0)
      return Failure{"another workload has this name; rename one"};
    if (kind_.add == nullptr) return {};
    if (pattern_.from.empty()) pattern_.from = AllHosts(scenario_);
    if (pattern_.to.empty())
      pattern_.to = kind_.add == AddPoisson ? AllHosts(scenario_) : pattern_.from;
    if (pattern_.end <= pattern_.start) return Failure{"`stop` must come after `start`"};
    const bool endless = pattern_.bytes == Flow::kEndless;
    if (kind_.add == AddPoisson) {
      if (endless != pattern_.sizes.has_value())
        return Failure{"give either `sizes`, a file with their distribution, or `bytes`"};
      if (!endless) pattern_.sizes.emplace(pattern_.bytes);
    } else if (endless) {
      if (pattern_.rounds || pattern_.every) return Failure{"rounds need `bytes`"};
      workload_.stop = pattern_.end;
    }
    pattern_.end = std::min(pattern_.end, scenario_.duration);
    if (pattern_.end == kNoTime &&
        (endless || kind_.add == AddPoisson || (pattern_.every && !pattern_.rounds)))
      return Failure{"this workload never ends; give it a `stop`, or the scenario a `duration`"};
    return {};
  }

  void AddFile() {
    const auto add = [&](const FlowRow& row) -> Result<> {
      Owner owner = pattern_.owner;
      if (owner.tenant.empty()) owner.tenant = fmt::format("group{}", row.priority_group);
      const Result<uint32_t> connection = roster_.Connect(owner, row.from, row.to, row.port);
      const Result<uint32_t> flow =
          connection ? roster_.AddFlow(*connection, row.bytes, row.start) : connection;
      return flow ? Result<>() : flow.error();
    };
    const Result<> read = ReadFlowFile({file_->path, file_->text}, add, scenario_.warnings);
    if (!read) source_.Adopt(read.error());
  }

  Source& source_;
  Roster& roster_;
  Scenario& scenario_;
  const Kind& kind_;
  Workload workload_;
  Pattern pattern_;
  std::optional<Source::File> file_;
};

}  // namespace

void ReadWorkload(Source& source, const Source::Value& value, Roster& roster) {
  std::vector<std::string_view> names;
  for (const Kind& kind : Kinds()) names.push_back(kind.name);
  const std::optional<Source::Value> named = Source::Peek(value, "kind");
  if (!named)
    return source.Complain(value,
                           fmt::format("a workload needs a `kind`: {}", fmt::join(names, ", ")));
  if (const std::optional<size_t> kind = source.ReadChoice(*named, names))
    WorkloadReader(source, roster, Kinds()[*kind]).Read(value);
}

}  // namespace freeflow::sim
