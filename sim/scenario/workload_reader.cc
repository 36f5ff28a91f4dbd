#include "sim/scenario/workload_reader.h"

#include <fmt/format.h>

#include <algorithm>

#include "ffo/base/names/names.h"
#include "sim/scenario/hosts_reader.h"
#include "sim/scenario/patterns.h"
#include "sim/scenario/steps_reader.h"

namespace freeflow::sim {
namespace {

// As in the field's simulators.
constexpr roce::Lane kTcpLane = 1;

struct Kind {
  std::string_view name;
  std::vector<std::string_view> required;
  std::vector<std::string_view> optional;
  Result<> (*add)(const Pattern&, Roster&);  // null for a file or a job
  std::optional<Collective> collective;      // of a job that has no other step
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
      {"all-reduce", {"hosts", "bytes"}, {"rounds", "start"}, nullptr, Collective::kAllReduce},
      {"all-gather", {"hosts", "bytes"}, {"rounds", "start"}, nullptr, Collective::kAllGather},
      {"reduce-scatter",
       {"hosts", "bytes"},
       {"rounds", "start"},
       nullptr,
       Collective::kReduceScatter},
      {"training", {"hosts", "steps"}, {"rounds", "start"}, nullptr},
      {"poisson", {"load"}, {"from", "to", "sizes", "bytes", "start", "stop"}, AddPoisson},
      {"file", {"file"}, {"format"}, nullptr}};
  return kinds;
}

class WorkloadReader {
 public:
  using Value = Source::Value;

  WorkloadReader(Source& source, Roster& roster, const Kind& kind)
      : source_(source), roster_(roster), scenario_(roster.scenario()), kind_(kind) {}

  void Read(const Value& value) {
    workload_.name = fmt::format("{}-{}", kind_.name, scenario_.workloads.size() + 1);
    // Whole packets, so that a flow takes no more than it would as one message.
    workload_.message_bytes -= workload_.message_bytes % scenario_.fabric.mtu;
    if (kind_.name == "file") pattern_.owner.tenant.clear();
    source_.ReadMap(value, fmt::format("a workload of the kind {}", kind_.name), Fields());
    for (const std::string_view key : kind_.required) {
      if (!Source::Peek(value, std::string(key)))
        source_.Complain(value, fmt::format("this workload needs `{}`", key));
    }
    if (!source_.outcome()) return;
    Result<> added = Complete();
    if (added) {
      roster_.BeginWorkload(workload_);
      if (file_) return AddFile();
      added = kind_.add == nullptr ? AddSteps() : kind_.add(pattern_, roster_);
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
        {"stop", source_.Span(pattern_.stop)},
        {"load", source_.Fraction(pattern_.load, false)},
        {"sizes", [this](const Value& name) { ReadSizes(name); }},
        {"steps", Source::Keep(steps_)},
        {"format",
         [this](const Value& name) {
           format_ =
               static_cast<FlowFormat>(source_.ReadChoice(name, {"hpcc", "ns3-rdma"}).value_or(0));
         }},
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
                                 {"priority_group", source_.Count(lane_, 0, roce::kDataLanes - 1)},
                                 {"transport", source_.Choice(workload_.uses_tcp, {"rdma", "tcp"})},
                                 {"opcode", opcode},
                                 {"message", source_.Size(workload_.message_bytes, 1, 1 << 30)},
                                 {"depth", source_.Count(workload_.depth, 1, 1024)}});
    if (kind_.collective)
      std::ranges::move(FieldsOfCollective(source_, step_), std::back_inserter(fields));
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
    if (workload_.uses_tcp && workload_.opcode != Opcode::kWrite)
      return Failure{"TCP has no `opcode`; remove that, or `transport`"};
    pattern_.owner.lane = lane_.value_or(workload_.uses_tcp ? kTcpLane : roce::kUsualLane);
    if (kind_.add == nullptr) return {};
    if (pattern_.from.empty()) pattern_.from = AllHosts(scenario_);
    if (pattern_.to.empty())
      pattern_.to = kind_.add == AddPoisson ? AllHosts(scenario_) : pattern_.from;
    if (pattern_.stop <= pattern_.start) return Failure{"`stop` must come after `start`"};
    const bool endless = pattern_.bytes == Flow::kEndless;
    if (kind_.add == AddPoisson) {
      if (endless != pattern_.sizes.has_value())
        return Failure{"give either `sizes`, a file with their distribution, or `bytes`"};
      if (!endless) pattern_.sizes.emplace(pattern_.bytes);
    } else if (endless && (pattern_.rounds || pattern_.every)) {
      return Failure{"rounds need `bytes`"};
    }
    if (pattern_.rounds && !pattern_.every) workload_.last_start = pattern_.stop;
    pattern_.end = std::min(pattern_.stop, scenario_.duration);
    if (pattern_.end == kNoTime &&
        (endless || kind_.add == AddPoisson || (pattern_.every && !pattern_.rounds)))
      return Failure{"this workload never ends; give it a `stop`, or the scenario a `duration`"};
    return {};
  }

  Result<> AddSteps() {
    step_.collective = kind_.collective;
    step_.bytes = pattern_.bytes;
    RETURN_IF_ERROR(CheckStep(step_, pattern_.from.size()));
    const TrainingJob job{
        pattern_.owner, pattern_.from,
        steps_ ? ReadSteps(source_, *steps_, pattern_.from.size()) : std::vector{step_},
        pattern_.rounds.value_or(1), pattern_.start};
    return source_.outcome() ? AddJob(job, roster_) : Result<>();
  }

  void AddFile() {
    const auto add = [&](const FlowRow& row) -> Result<> {
      Owner owner = pattern_.owner;
      if (owner.tenant.empty()) owner.tenant = fmt::format("group{}", row.priority_group);
      owner.lane = lane_.value_or(row.priority_group);
      const Result<uint32_t> connection = roster_.Connect(owner, row.from, row.to, row.port);
      if (connection) scenario_.connections[*connection].stop = row.stop;
      const Result<uint32_t> flow =
          connection ? roster_.AddFlow(*connection, row.bytes, row.start) : connection;
      return flow ? Result<>() : flow.error();
    };
    const Result<> read = ReadFlowFile({file_->path, file_->text}, format_, scenario_.fabric.mtu,
                                       add, scenario_.warnings);
    if (!read) source_.Adopt(read.error());
  }

  Source& source_;
  Roster& roster_;
  Scenario& scenario_;
  const Kind& kind_;
  Workload workload_;
  Pattern pattern_;
  std::optional<roce::Lane> lane_;
  std::optional<Source::File> file_;
  std::optional<FlowFormat> format_;
  Step step_;
  std::optional<Value> steps_;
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
