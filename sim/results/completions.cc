#include "sim/results/completions.h"

#include <algorithm>

namespace freeflow::sim {
namespace {

// Of a message of that length.
uint64_t WireBytesOf(const Scenario& scenario, Opcode opcode, uint32_t length) {
  const roce::Framing& framing = scenario.fabric.framing;
  const uint32_t packets = roce::PacketsFor(length, scenario.fabric.mtu);
  const uint32_t extra = !framing.has_extended_headers ? 0
                         : opcode == Opcode::kWrite    ? roce::kRdmaHeaderBytes
                         : opcode == Opcode::kRead ? std::min(packets, 2U) * roce::kAckHeaderBytes
                                                   : 0;
  return uint64_t{length} + uint64_t{packets} * framing.packet_bytes + extra;
}

// What a flow puts on each link.
struct WireLoad {
  uint64_t bytes;
  uint64_t first_bytes;  // of one packet
  uint64_t reply_bytes;  // 0 if it ends at the receiver
};

WireLoad LoadOfRdma(const Scenario& scenario, const Flow& flow) {
  const roce::Framing& framing = scenario.fabric.framing;
  const Connection& connection = scenario.connections[flow.connection];
  const Opcode opcode = scenario.workloads[connection.workload].opcode;
  const uint32_t message = connection.message_bytes;
  const auto rest = static_cast<uint32_t>(flow.bytes % message);
  return {
      flow.bytes / message * WireBytesOf(scenario, opcode, message) +
          (rest != 0 || flow.bytes == 0 ? WireBytesOf(scenario, opcode, rest) : 0),
      WireBytesOf(scenario, opcode, std::min<uint64_t>({flow.bytes, message, scenario.fabric.mtu})),
      opcode == Opcode::kRead ? WireBytesOf(scenario, Opcode::kWrite, 0)
                              : std::max(framing.ack_bytes, framing.least_bytes)};
}

WireLoad LoadOfTcp(uint32_t mss, uint64_t bytes) {
  constexpr uint64_t kHeaders = roce::kEthernetBytes + roce::kTcpIpHeaderBytes;
  return {bytes + std::max<uint64_t>((bytes + mss - 1) / mss, 1) * kHeaders,
          std::min<uint64_t>(bytes, mss) + kHeaders, 0};
}

// The first packet and the ACK cross each link, and the rest follow at the slowest link's rate.
Picos StandaloneTime(const Scenario& scenario, const Flow& flow, roce::Routes& routes) {
  const Connection& connection = scenario.connections[flow.connection];
  if (connection.inner) {
    const roce::Link& up = scenario.topology.inner_links[connection.inner->up];
    const roce::Link& down = scenario.topology.inner_links[connection.inner->down];
    return up.delay + down.delay +
           roce::TimeToSend(std::max<uint64_t>(flow.bytes, 1),
                            static_cast<double>(std::min(up.bits, down.bits)));
  }
  const WireLoad load = scenario.workloads[connection.workload].uses_tcp
                            ? LoadOfTcp(scenario.tcp.mss, flow.bytes)
                            : LoadOfRdma(scenario, flow);
  const Node from = scenario.containers[connection.from].host;
  std::vector<roce::Link> path;
  for (const uint32_t link : routes.Path(from, scenario.containers[connection.to].host, 0))
    path.push_back(scenario.topology.links[link]);
  // Within a host, packets take their time at its first port.
  if (path.empty())
    path.push_back({.bits = scenario.topology.links[routes.ExitsOf(from)[0].link].bits});
  Picos time =
      roce::TimeToSend(load.bytes - load.first_bytes,
                       static_cast<double>(std::ranges::min(path, {}, &roce::Link::bits).bits));
  for (const roce::Link& link : path)
    time += (load.reply_bytes == 0 ? 1 : 2) * link.delay +
            roce::TimeToSend(load.first_bytes + load.reply_bytes, static_cast<double>(link.bits));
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

std::vector<Iteration> IterationsOf(const Workload& workload, const Observations& seen) {
  std::vector<Iteration> iterations;
  for (size_t i = 1; i < workload.milestones.size(); ++i) {
    const Picos end = seen.gates_opened_at[workload.milestones[i]];
    if (end != kNoTime)
      iterations.push_back({seen.gates_opened_at[workload.milestones[i - 1]], end});
  }
  return iterations;
}

}  // namespace freeflow::sim
