#include "sim/scenario/steps_reader.h"

#include <fmt/format.h>

#include <algorithm>

#include "ffo/base/names/names.h"

namespace freeflow::sim {
namespace {

constexpr size_t kMaxSteps = 4096;
constexpr uint32_t kMaxRings = 64;

// `names` has those of the earlier steps.
Source::Handler AfterInto(Step& step, Source& source, const std::vector<std::string>& names) {
  return [&](const Source::Value& value) {
    const Source::Handler add = [&](const Source::Value& item) {
      const std::string name = source.ReadText(item).value_or("");
      const auto found = std::ranges::find(names, name);
      if (found == names.end() || name.empty())
        return source.Complain(
            item,
            fmt::format("no earlier step is named {}; give one that `name`", ffo::Quoted(name)));
      step.after.push_back(found - names.begin());
    };
    step.after.clear();
    value.node.IsSequence() ? source.ReadList(value, 64, add) : add(value);
  };
}

}  // namespace

Source::Fields FieldsOfCollective(Source& source, Step& step) {
  return {{"group", source.Count(step.group, 2, kMaxHosts)},
          {"stride", source.Count(step.stride, 1, kMaxHosts)},
          {"rings", source.Count(step.rings, 1, kMaxRings)}};
}

std::vector<Step> ReadSteps(Source& source, const Source::Value& list, size_t ranks) {
  std::vector<Step> steps;
  std::vector<std::string> names;
  source.ReadList(list, kMaxSteps, [&](const Source::Value& value) {
    Step step;
    if (!steps.empty()) step.after = {steps.size() - 1};
    std::string name;
    Source::Fields fields = {{"name", source.Text(name)},
                             {"after", AfterInto(step, source, names)},
                             {"compute", source.Span(step.compute)},
                             {"collective",
                              [&](const Source::Value& given) {
                                step.collective = static_cast<Collective>(
                                    source.ReadChoice(given, kCollectiveNames).value_or(0));
                              }},
                             {"bytes", source.Size(step.bytes, 0, kMaxFlowBytes)}};
    std::ranges::move(FieldsOfCollective(source, step), std::back_inserter(fields));
    source.ReadMap(value, "a step", fields);
    if (step.collective.has_value() != Source::Peek(value, "bytes").has_value() ||
        !(step.collective || Source::Peek(value, "compute")))
      source.Complain(value, "a step has `compute`, or a `collective` with its `bytes`, or both");
    if (!name.empty() && std::ranges::count(names, name) != 0)
      source.Complain(value, "another step has this name; rename one");
    if (const Result<> checked = CheckStep(step, ranks); !checked)
      source.Complain(value, checked.error().message);
    names.push_back(name);
    steps.push_back(step);
  });
  if (steps.empty()) source.Complain(list, "a job needs a step, such as {compute: 1ms}");
  return steps;
}

}  // namespace freeflow::sim
