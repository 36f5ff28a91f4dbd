#include "sim/scenario/study.h"

#include <fmt/format.h>

#include <algorithm>

#include "ffo/base/names/names.h"
#include "sim/scenario/reader.h"

namespace freeflow::sim {
namespace {

constexpr size_t kMaxRuns = 1024;
constexpr size_t kMaxScenarioBytes = size_t{8} << 20;
constexpr size_t kMaxKeyBytes = 200;
constexpr std::string_view kLeastScenario = "a scenario needs a `topology` and `workloads`";

// An item of a list goes by its name, or by its place from 0.
std::optional<size_t> FindItem(const YAML::Node& list, const std::string& word) {
  for (size_t i = 0; i < list.size(); ++i) {
    if (list[i].IsMap() && list[i]["name"] && list[i]["name"].Scalar() == word) return i;
  }
  const Result<uint64_t> place = ffo::ParseCount(word);
  return place && *place < list.size() ? std::optional(*place) : std::nullopt;
}

// A copy with that value at that key. It shares the rest, and changes nothing that an alias shares.
Result<YAML::Node> With(const YAML::Node& node, std::string_view key, const YAML::Node& value) {
  if (key.empty()) return value;
  const std::string word(key.substr(0, key.find('.')));
  const std::string_view rest = key.substr(std::min(word.size() + 1, key.size()));
  const std::optional<size_t> place = node.IsSequence() ? FindItem(node, word) : std::nullopt;
  if (node.IsScalar() || (node.IsSequence() && !place))
    return Failure{
        fmt::format("the scenario has no {} there; name an item of a list by its `name` or its "
                    "place from 0, and nothing inside another file",
                    ffo::Quoted(word))};
  const bool present = place || (node.IsMap() && node[word]);
  const Result<YAML::Node> inner = With(!present ? YAML::Node()
                                        : place  ? node[*place]
                                                 : node[word],
                                        rest, value);
  if (!inner) return inner.error();
  YAML::Node copy;
  size_t index = 0;
  for (const auto& item : node) {
    if (place) {
      copy.push_back(index++ == *place ? *inner : static_cast<const YAML::Node&>(item));
    } else {
      copy.force_insert(item.first, item.first.Scalar() == word ? *inner : item.second);
    }
  }
  if (!present) copy.force_insert(word, *inner);
  return copy;
}

// Nodes that YAML::Load() makes have lines, which would be taken for the scenario's.
YAML::Node WithoutLines(const YAML::Node& node, size_t& budget) {
  if (budget == 0) return {};
  --budget;
  if (node.IsScalar()) return YAML::Node(node.Scalar());
  YAML::Node copy(node.Type());
  for (const auto& item : node) {
    if (node.IsSequence()) {
      copy.push_back(WithoutLines(item, budget));
    } else {
      copy.force_insert(item.first.Scalar(), WithoutLines(item.second, budget));
    }
  }
  return copy;
}

// Aliases can make a short text endless, so this stops after so many nodes.
YAML::Node WithoutLines(const YAML::Node& node) {
  size_t budget = 2000;
  return WithoutLines(node, budget);
}

// `KEY=VALUE`, or with `several`, `KEY=VALUE,VALUE...` and `KEY=FIRST..LAST`.
Result<std::vector<YAML::Node>> ParseValues(const std::string& text, bool several) {
  const size_t dots = several ? text.find("..") : std::string::npos;
  const Result<uint64_t> first = ffo::ParseCount(text.substr(0, dots));
  std::vector<YAML::Node> values;
  if (dots != std::string::npos && first) {
    const Result<uint64_t> last = ffo::ParseCount(text.substr(dots + 2));
    for (uint64_t n = *first; last && n <= *last && values.size() <= kMaxRuns; ++n)
      values.emplace_back(std::to_string(n));
  } else {
    try {
      for (const YAML::Node& item : YAML::Load("[" + text + "]"))
        values.push_back(WithoutLines(item));
    } catch (const YAML::Exception&) {
      values.clear();
    }
    if (!several && values.size() != 1) return std::vector{YAML::Node(text)};
  }
  if (values.empty()) return Failure{"write the values as a,b,c or as 1..10"};
  return values;
}

std::string TextOf(const YAML::Node& value) {
  if (value.IsScalar()) return value.Scalar();
  YAML::Emitter text;
  text << YAML::Flow << WithoutLines(value);
  return text.c_str();
}

}  // namespace

Source Study::NewSource() const {
  return {name_, std::filesystem::path(name_).parent_path(), files_};
}

Result<> Study::ReadSweep() {
  Source source = NewSource();
  const std::optional<Source::Value> root = source.Load(text_, kLeastScenario);
  const std::optional<Source::Value> sweep = root ? Source::Peek(*root, "sweep") : std::nullopt;
  if (!sweep || sweep->node.IsNull()) return source.outcome();
  if (!sweep->node.IsMap()) {
    source.Complain(*sweep, "a sweep is written as `key: [value, value]` pairs");
    return source.outcome();
  }
  for (const auto& pair : sweep->node) {
    const Source::Value list{pair.second, pair.first.Scalar(), pair.first.Mark().line + 1};
    if (std::ranges::count(axes_, list.key, &Choice::key) != 0)
      source.Complain(list, fmt::format("{} is given twice; keep one", ffo::Quoted(list.key)));
    Choice& axis = axes_.emplace_back(list.key, std::vector<YAML::Node>(),
                                      fmt::format("{}:{}", name_, list.line));
    source.ReadList(list, kMaxRuns,
                    [&](const Source::Value& item) { axis.values.push_back(item.node); });
    if (axis.values.empty())
      source.Complain(list, "a sweep needs a list of values, such as [1, 2]");
  }
  return source.outcome();
}

Result<> Study::AddFlags(const Request& request) {
  // The scenario's own paths are relative to its folder.
  const auto path = [&](const std::string& given) {
    return YAML::Node(request.scenario.empty() ? given : std::filesystem::absolute(given).string());
  };
  for (const std::string& file : {request.topology, request.flows, request.policy}) {
    if (file.empty()) continue;
    if (const auto text = files_.Read(path(file).Scalar()); !text) return text.error();
  }
  if (!request.topology.empty())
    fixed_.push_back({"topology", {path(request.topology)}, "--topology"});
  if (!request.policy.empty()) fixed_.push_back({"policy", {path(request.policy)}, "--policy"});
  if (!request.flows.empty()) {
    YAML::Node workloads;
    workloads[0]["kind"] = "file";
    workloads[0]["name"] = "flows";
    workloads[0]["file"] = path(request.flows);
    fixed_.push_back({"workloads", {workloads}, "--flows"});
  }
  for (const bool several : {false, true}) {
    for (const std::string& flag : several ? request.sweeps : request.settings) {
      const std::string place = (several ? "--sweep " : "--set ") + ffo::Quoted(flag);
      const size_t equals = flag.find('=');
      if (equals == 0 || equals == std::string::npos)
        return Failure{place + ": write it as KEY=VALUE, such as fabric.mtu=1024"};
      Result<std::vector<YAML::Node>> values = ParseValues(flag.substr(equals + 1), several);
      if (!values) return Failure{place + ": " + values.error().message};
      const std::string key = flag.substr(0, equals);
      std::erase_if(axes_, [&](const Choice& axis) { return axis.key == key; });
      (several ? axes_ : fixed_).push_back({key, std::move(*values), place});
    }
  }
  return {};
}

Result<Study> Study::Read(const Request& request, Files& files) {
  const bool has_file = !request.scenario.empty();
  const Result<std::string_view> text =
      has_file ? files.Read(request.scenario) : std::string_view("{}");
  if (!text) return text.error();
  if (text->size() > kMaxScenarioBytes)
    return Failure{request.scenario + " is longer than 8 MiB, the limit"};
  Study study(has_file ? request.scenario : "command line", std::string(*text), files);
  if (!has_file)
    study.fixed_.push_back(
        {"title", {YAML::Node(std::filesystem::path(request.flows).stem().string())}});
  RETURN_IF_ERROR(study.ReadSweep());
  RETURN_IF_ERROR(study.AddFlags(request));
  for (const Choice& axis : study.axes_) {
    study.runs_ *= axis.values.size();
    if (study.runs_ > kMaxRuns)
      return Failure{fmt::format("{}: a sweep may have {} runs in all", axis.place, kMaxRuns)};
  }
  return study;
}

// The last axis changes fastest.
const YAML::Node& Study::ValueOf(size_t axis, size_t run) const {
  for (size_t later = axis + 1; later < axes_.size(); ++later) run /= axes_[later].values.size();
  return axes_[axis].values[run % axes_[axis].values.size()];
}

Study::Settings Study::SettingsOf(size_t run) const {
  Settings settings;
  for (size_t i = 0; i < axes_.size(); ++i)
    settings.emplace_back(axes_[i].key, TextOf(ValueOf(i, run)));
  return settings;
}

Result<Scenario> Study::ScenarioOf(size_t run) const {
  Source source = NewSource();
  Source::Value root = *source.Load(text_, kLeastScenario);
  std::vector<Choice> choices = fixed_;
  for (size_t i = 0; i < axes_.size(); ++i)
    choices.push_back({axes_[i].key, {ValueOf(i, run)}, axes_[i].place});
  std::string changes;
  for (const Choice& choice : choices) {
    if (!root.node.IsMap()) break;
    if (choice.key.empty() || choice.key.size() > kMaxKeyBytes)
      return Failure{choice.place + ": name a key, such as fabric.mtu"};
    const Result<YAML::Node> changed = With(root.node, choice.key, choice.values[0]);
    if (!changed) return Failure{choice.place + ": " + changed.error().message};
    root.node.reset(*changed);
    if (choice.place.find_first_of(" :") != std::string::npos)
      changes += fmt::format("\n{}: this run has {} set to {}", choice.place,
                             ffo::Quoted(choice.key), ffo::Quoted(TextOf(choice.values[0])));
  }
  Result<Scenario> scenario = ReadScenario(std::move(source), root);
  if (!scenario) return Failure{scenario.error().message + changes};
  return scenario;
}

}  // namespace freeflow::sim
