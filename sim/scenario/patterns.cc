#include "sim/scenario/patterns.h"

#include <algorithm>
#include <cmath>

#include "backends/sim/fabric/random.h"

namespace freeflow::sim {
namespace {

// Rounds come at fixed times, or else each when the last has finished.
Result<> AddRounds(const Pattern& pattern, Roster& roster, uint32_t connection) {
  if (pattern.bytes == Flow::kEndless)
    roster.scenario().connections[connection].stop = pattern.stop;
  Result<uint32_t> flow = roster.AddFlow(connection, pattern.bytes, pattern.start);
  Picos at = pattern.start;
  const uint64_t rounds = pattern.rounds.value_or(pattern.every ? UINT64_MAX : 1);
  for (uint64_t round = 1; flow && round < rounds; ++round) {
    at += pattern.every.value_or(Picos{});
    if (pattern.every && at >= std::min(pattern.end, kLongestTime)) break;
    flow = pattern.every ? roster.AddFlow(connection, pattern.bytes, at)
                         : roster.AddFollower(connection, pattern.bytes, *flow);
  }
  return flow ? Result<>() : flow.error();
}

Result<> AddPair(const Pattern& pattern, Roster& roster, Node from, Node to) {
  for (uint64_t i = 0; i < pattern.flows; ++i) {
    const Result<uint32_t> connection = roster.Connect(pattern.owner, from, to);
    if (!connection) return connection.error();
    RETURN_IF_ERROR(AddRounds(pattern, roster, *connection));
  }
  return {};
}

bool HasOther(const std::vector<Node>& hosts, Node host) {
  return std::ranges::any_of(hosts, [=](Node other) { return other != host; });
}

}  // namespace

Result<> AddPairs(const Pattern& pattern, Roster& roster) {
  for (size_t i = 0; i < std::max(pattern.from.size(), pattern.to.size()); ++i) {
    RETURN_IF_ERROR(AddPair(pattern, roster, pattern.from[i % pattern.from.size()],
                            pattern.to[i % pattern.to.size()]));
  }
  return {};
}

Result<> AddEveryPair(const Pattern& pattern, Roster& roster) {
  if (!HasOther(pattern.from, pattern.to[0]) && !HasOther(pattern.to, pattern.to[0]))
    return Failure{"this needs two hosts or more"};
  for (const Node from : pattern.from) {
    for (const Node to : pattern.to) {
      if (from != to) RETURN_IF_ERROR(AddPair(pattern, roster, from, to));
    }
  }
  return {};
}

Result<> AddPoisson(const Pattern& pattern, Roster& roster) {
  roce::Random random(roster.scenario().seed, roce::Random::Use::kWorkload,
                      roster.scenario().workloads.size());
  const double mean_bytes = pattern.sizes->Mean();
  for (const Node from : pattern.from) {
    if (!HasOther(pattern.to, from)) continue;
    const double mean_gap_s = 8 * mean_bytes / pattern.load /
                              static_cast<double>(std::max<uint64_t>(roster.BitsOf(from), 1));
    for (double at_s = roce::SecondsIn(pattern.start);
         (at_s -= mean_gap_s * std::log(random.Fraction())) < roce::SecondsIn(pattern.end);) {
      Node to = from;
      while (to == from) to = pattern.to[random.Below(pattern.to.size())];
      const Result<uint32_t> connection = roster.Connect(pattern.owner, from, to);
      const Result<uint32_t> flow =
          connection ? roster.AddFlow(*connection, pattern.sizes->At(random.Fraction()),
                                      Time(std::llround(1e9 * at_s)))
                     : connection;
      if (!flow) return flow.error();
    }
  }
  return {};
}

}  // namespace freeflow::sim
