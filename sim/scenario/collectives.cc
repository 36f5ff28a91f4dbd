#include "sim/scenario/collectives.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

namespace freeflow::sim {
namespace {

using Ranks = std::vector<uint32_t>;
using Gates = std::vector<uint32_t>;  // one for each rank

class JobBuilder {
 public:
  JobBuilder(const TrainingJob& job, Roster& roster)
      : job_(job), roster_(roster), scenario_(roster.scenario()) {}

  Result<> Add() {
    for (const Node host : job_.ranks) {
      const Result<uint32_t> container = roster_.ContainerOf(job_.owner, host);
      if (!container) return container.error();
      containers_.push_back(*container);
    }
    Gates begun(job_.ranks.size(), NewGate({.delay = job_.start}));
    scenario_.workloads.back().milestones = {begun.front()};
    for (uint64_t i = 0; i < job_.iterations; ++i) {
      RETURN_IF_ERROR(AddIteration(begun));
    }
    return {};
  }

 private:
  uint32_t NewGate(Gate gate) {
    scenario_.gates.push_back(std::move(gate));
    return scenario_.gates.size() - 1;
  }
  Gates NewGates(Picos compute = {}) {
    Gates gates;
    for (const uint32_t container : containers_)
      gates.push_back(NewGate({.delay = compute, .container = container}));
    return gates;
  }
  void Chain(const Gates& earlier, const Gates& later) {
    for (size_t rank = 0; rank < earlier.size(); ++rank) {
      scenario_.gates[earlier[rank]].gates.push_back(later[rank]);
      ++scenario_.gates[later[rank]].waits;
    }
  }

  // A rank begins the next iteration when it has finished all its steps.
  Result<> AddIteration(Gates& begun) {
    std::vector<Gates> finished;
    const Gates ended = NewGates();
    for (const Step& step : job_.steps) {
      if (scenario_.gates.size() > kMaxGates)
        return Failure{fmt::format(
            "the jobs' ranks have more than {} steps in all, the limit; use fewer rounds",
            kMaxGates / 2)};
      entered_ = left_ = NewGates(step.compute);
      if (step.after.empty()) Chain(begun, entered_);
      for (const size_t earlier : step.after) Chain(finished[earlier], entered_);
      if (step.collective) {
        Chain(entered_, left_ = NewGates());
        RETURN_IF_ERROR(AddCollective(step));
      }
      Chain(finished.emplace_back(left_), ended);
    }
    Chain(ended,
          Gates(ended.size(), scenario_.workloads.back().milestones.emplace_back(NewGate({}))));
    begun = ended;
    return {};
  }

  Result<> AddCollective(const Step& step) {
    const size_t size = step.group.value_or(job_.ranks.size() / step.stride);
    for (size_t i = 0; i < job_.ranks.size() / size; ++i) {
      Ranks group;
      for (size_t member = 0; member < size; ++member)
        group.push_back((i / step.stride * size + member) * step.stride + i % step.stride);
      RETURN_IF_ERROR(step.collective == Collective::kAllToAll ? AddAllToAll(step, group)
                                                               : AddRings(step, group));
    }
    return {};
  }

  // It starts when the sender has entered the collective and `leader` has finished.
  Result<uint32_t> AddTransfer(uint32_t from, uint32_t to, uint32_t ring, uint64_t bytes,
                               std::optional<uint32_t> leader) {
    const auto [known, is_new] = connections_.try_emplace({from, to, ring});
    if (is_new) {
      const Result<uint32_t> made = roster_.Connect(job_.owner, job_.ranks[from], job_.ranks[to]);
      if (!made) return made;
      known->second = *made;
    }
    const Result<uint32_t> flow = leader ? roster_.AddFollower(known->second, bytes, *leader)
                                         : roster_.AddFlow(known->second, bytes, kNoTime);
    if (!flow) return flow;
    scenario_.gates[entered_[from]].flows.push_back(*flow);
    ++scenario_.flows[*flow].waits;
    ++scenario_.gates[scenario_.flows[*flow].gate = left_[to]].waits;
    return flow;
  }

  // Each rank starts with another peer.
  Result<> AddAllToAll(const Step& step, const Ranks& group) {
    const size_t size = group.size();
    for (size_t from = 0; from < size; ++from) {
      for (size_t hop = 1; hop < size; ++hop) {
        const size_t to = (from + hop) % size;
        const Result<uint32_t> flow =
            AddTransfer(group[from], group[to], 0, (step.bytes + to) / size, {});
        if (!flow) return flow.error();
      }
    }
    return {};
  }

  // The runs of ranks that share a server. If those differ in length, each rank stands alone.
  std::vector<Ranks> ServersOf(const Ranks& group) const {
    std::vector<Ranks> servers;
    for (const uint32_t rank : group) {
      if (servers.empty() ||
          !roster_.ShareServer(job_.ranks[servers.back().back()], job_.ranks[rank]))
        servers.emplace_back();
      servers.back().push_back(rank);
    }
    if (std::ranges::all_of(servers,
                            [&](const Ranks& one) { return one.size() == servers[0].size(); }))
      return servers;
    servers.clear();
    for (const uint32_t rank : group) servers.push_back({rank});
    return servers;
  }

  // Each ring leaves a server by another NIC. It runs backwards through every other server, so that
  // it enters each on the rail by which it has left the last.
  static Ranks RingOf(const std::vector<Ranks>& servers, uint32_t ring) {
    Ranks order;
    for (size_t i = 0; i < servers.size(); ++i) {
      Ranks server = servers[i];
      std::ranges::rotate(server, server.begin() + ring % std::ssize(server));
      if (i % 2 != 0) std::ranges::reverse(server);
      order.insert(order.end(), server.begin(), server.end());
    }
    return order;
  }

  // Each part goes round: a rank passes it on when it has come.
  Result<> AddRings(const Step& step, const Ranks& group) {
    const size_t size = group.size();
    const std::vector<Ranks> servers = ServersOf(group);
    const uint32_t rings = step.rings.value_or(servers.size() == 1 ? 1 : servers[0].size());
    const size_t hops = (step.collective == Collective::kAllReduce ? 2 : 1) * (size - 1);
    for (uint32_t ring = 0; ring < rings; ++ring) {
      const Ranks order = RingOf(servers, ring);
      for (size_t part = 0; part < size; ++part) {
        const uint64_t bytes = (step.bytes + ring * size + part) / (rings * size);
        std::optional<uint32_t> leader;
        for (size_t at = part; at < part + hops; ++at) {
          const Result<uint32_t> flow =
              AddTransfer(order[at % size], order[(at + 1) % size], ring, bytes, leader);
          if (!flow) return flow.error();
          leader = *flow;
        }
      }
    }
    return {};
  }

  const TrainingJob& job_;
  Roster& roster_;
  Scenario& scenario_;
  std::vector<uint32_t> containers_;                         // by rank
  std::map<std::array<uint32_t, 3>, uint32_t> connections_;  // by the two ranks and the ring
  Gates entered_;                                            // the step at hand
  Gates left_;
};

}  // namespace

Result<> CheckStep(const Step& step, size_t ranks) {
  if (!step.collective) return {};
  const size_t size = step.group.value_or(ranks / step.stride);
  if (size < 2) return Failure{"a collective needs two hosts or more"};
  if (ranks % (size * step.stride) == 0) return {};
  return Failure{fmt::format(
      "{} ranks do not make groups of {} that are {} apart; make `group` times `stride` divide {}",
      ranks, size, step.stride, ranks)};
}

Result<> AddJob(const TrainingJob& job, Roster& roster) { return JobBuilder(job, roster).Add(); }

}  // namespace freeflow::sim
