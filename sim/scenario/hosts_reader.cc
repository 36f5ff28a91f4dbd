#include "sim/scenario/hosts_reader.h"

#include <fmt/format.h>

#include <algorithm>

#include "ffo/base/names/names.h"

namespace freeflow::sim {
namespace {

void AddHosts(Source& source, const Source::Value& value, Roster& roster,
              std::vector<Node>& hosts) {
  const std::optional<std::string> text = source.ReadText(value);
  if (!text) return;
  if (*text == "all")
    return void(std::ranges::copy(AllHosts(roster.scenario()), std::back_inserter(hosts)));
  const size_t slash = std::min(text->find('/'), text->size());
  const Result<std::pair<uint64_t, uint64_t>> range = ffo::ParseRange(text->substr(0, slash));
  const Result<uint64_t> step =
      slash == text->size() ? 1 : ffo::ParseCount(text->substr(slash + 1));
  if (!range || !step || *step == 0)
    return source.Complain(value, fmt::format("{} {} names no hosts; write 3, 0-15, 0-15/4 for "
                                              "every fourth, all, or a list of those in []",
                                              value.key, ffo::Quoted(*text)));
  for (uint64_t node = range->first; node <= range->second; node += *step) {
    if (const Result<> checked = roster.CheckHost(node); !checked)
      return source.Complain(value, checked.error().message);
    hosts.push_back(node);
  }
}

}  // namespace

std::vector<Node> AllHosts(const Scenario& scenario) {
  std::vector<Node> hosts;
  for (Node node = 0; node < scenario.topology.is_switch.size(); ++node) {
    if (!scenario.topology.is_switch[node]) hosts.push_back(node);
  }
  return hosts;
}

Source::Handler HostsInto(std::vector<Node>& hosts, Source& source, Roster& roster) {
  return [&](const Source::Value& value) {
    const Source::Handler add = [&](const Source::Value& item) {
      if (hosts.size() <= kMaxHosts) AddHosts(source, item, roster, hosts);
    };
    value.node.IsSequence() ? source.ReadList(value, kMaxHosts, add) : add(value);
    if (source.outcome() && (hosts.empty() || hosts.size() > kMaxHosts))
      source.Complain(value, fmt::format("`{}` needs 1 to {} hosts", value.key, kMaxHosts));
  };
}

}  // namespace freeflow::sim
