#include "sim/results/completions.h"

#include <algorithm>

namespace freeflow::sim {
namespace {

// Of messages of that length.
uint64_t WireBytesOf(Opcode opcode, uint32_t length, uint32_t mtu) {
  const uint32_t packets = roce::PacketsFor(length, mtu);
  const uint32_t extra = opcode == Opcode::kWrite  ? roce::kRdmaHeaderBytes
                         : opcode == Opcode::kRead ? std::min(packets, 2U) * roce::kAckHeaderBytes
                                                   : 0;
  return uint64_t{length} + packets * roce::kFramingBytes + extra;
}

// The first packet and the ACK cross each link, and the rest follow at the slowest link's rate.
Picos StandaloneTime(const Scenario& scenario, const Flow& flow, roce::Routes& routes) {
  const Connection& connection = scenario.connections[flow.connection];
  const Opcode opcode = scenario.workloads[connection.workload].opcode;
  const uint32_t mtu = scenario.fabric.mtu;
  const auto rest = static_cast<uint32_t>(flow.bytes % connection.message_bytes);
  const uint64_t wire_bytes =
      flow.bytes / connection.message_bytes * WireBytesOf(opcode, connection.message_bytes, mtu) +
      (rest != 0 || flow.bytes == 0 ? WireBytesOf(opcode, rest, mtu) : 0);
  const uint64_t first_bytes =
      WireBytesOf(opcode, std::min<uint64_t>({flow.bytes, connection.message_bytes, mtu}), mtu);
  const uint64_t other_way_bytes =
      opcode == Opcode::kRead ? roce::kFramingBytes + roce::kRdmaHeaderBytes : roce::kAckBytes;

  const Node from = scenario.containers[connection.from].host;
  std::vector<roce::Link> path;
  for (const uint32_t link : routes.Path(from, scenario.containers[connection.to].host, 0))
    path.push_back(scenario.topology.links[link]);
  // Within a host, packets take their time at its first port.
  if (path.empty())
    path.push_back({.bits = scenario.topology.links[routes.ExitsOf(from)[0].link].bits});
  Picos time =
      roce::TimeToSend(wire_bytes - first_bytes,
                       static_cast<double>(std::ranges::min(path, {}, &roce::Link::bits).bits));
  for (const roce::Link& link : path)
    time += 2 * link.delay +
            roce::TimeToSend(first_bytes + other_way_bytes, static_cast<double>(link.bits));
  return time;
}

}  // namespace

std::vector<Completion> CompletionsOf(const Scenario& scenario, const Observations& seen) {
  roce::Routes routes(scenario.topology);
  std::vector<Completion> completions;
  for (uint32_t i = 0; i < seen.flows.size(); ++i) {
    const FlowRecord& record = seen.flows[i];
    if (record.outcome == outcome::kFinished)
      completions.push_back(
          {i, record.end - record.start, StandaloneTime(scenario, scenario.flows[i], routes)});
  }
  std::ranges::stable_sort(completions, {},
                           [&](const Completion& one) { return seen.flows[one.flow].end; });
  return completions;
}

}  // namespace freeflow::sim
