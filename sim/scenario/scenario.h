// One run, as plain data that has been checked. docs/simulator.md describes the file that it is
// from.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "backends/sim/edge/tcp_stacks.h"
#include "backends/sim/fabric/settings.h"
#include "backends/sim/fabric/topology.h"
#include "core/types/ids.h"
#include "core/types/verbs.h"
#include "ffo/client/records.h"
#include "sim/field/limits.h"

namespace freeflow::sim {

inline constexpr uint64_t kScenarioVersion = 1;
inline constexpr uint32_t kMaxGates = 8'000'000;
inline constexpr uint32_t kMaxMoves = 1'000'000;
inline constexpr std::string_view kCopyTenant = "migration";
inline constexpr uint32_t kNone = UINT32_MAX;  // of an index

// As a policy has it.
inline std::string HostName(Node host) { return "host" + std::to_string(host); }

struct Workload {
  std::string name;
  Opcode opcode = Opcode::kWrite;
  uint32_t message_bytes = 1 << 20;
  uint32_t depth = 16;
  bool uses_tcp = false;
  Picos last_start = kNoTime;  // no flow starts from then on
  // Of a job: the gate of its start, and that of each iteration's end.
  std::vector<uint32_t> milestones;
};

struct Container {
  uint32_t tenant;
  std::string name;
  Node host;  // at the start
  Gid address;
};

// Indices in Topology::inner_links.
struct InnerPath {
  uint32_t up;
  uint32_t down;
};

// A pair of RC QPs, unless it uses TCP or stays inside a server. It is made for its first flow, and
// destroyed after its last.
struct Connection {
  uint32_t workload;
  uint32_t from;  // the container that posts
  uint32_t to;
  uint32_t flows = 0;
  uint32_t message_bytes = 0;  // the longest that it needs
  // These two only label it in fct.txt.
  uint16_t source_port;
  uint16_t port;
  roce::Lane lane;
  std::optional<InnerPath> inner;
  Picos stop = kNoTime;  // when its programs are killed
};

// So many bytes on a connection, as messages.
struct Flow {
  static constexpr uint64_t kEndless = UINT64_MAX;

  uint32_t connection;
  uint64_t bytes;
  Picos start;         // kNoTime if it waits
  uint32_t waits = 0;  // for so many flows and gates
  // These wait for it to finish.
  uint32_t next = kNone;
  uint32_t gate = kNone;
};

// A point in a job. It opens `delay` after the flows and gates that it waits for, or after time 0.
struct Gate {
  Picos delay{};
  uint32_t container = kNone;  // that computes meanwhile
  uint32_t waits = 0;
  // These wait for it.
  std::vector<uint32_t> flows;
  std::vector<uint32_t> gates;
};

struct Recording {
  using Ends = std::pair<Node, Node>;

  std::vector<Ends> queues;    // of a switch, towards a peer
  std::vector<Ends> captures;  // of both directions
};

struct LinkChange {
  std::vector<uint32_t> links;
  std::optional<bool> up;
  std::optional<double> loss;
};

struct Event {
  Picos at;
  std::variant<LinkChange, records::Policy> change;
};

// An event that moves one container, or all those of a host.
struct Relocation {
  Picos at{};
  std::optional<uint32_t> container;  // none for a drain
  Node from = 0;                      // of a drain
  std::vector<Node> to;
  uint32_t at_once = 1;
  // Of each container.
  uint64_t memory_bytes = 0;
  uint64_t writable_bytes = 0;  // the part of that which the NIC may write
  uint64_t dirty_bits = 0;      // in a second
};

struct Migration {
  uint32_t rounds = 8;
  uint64_t stop_below_bytes = 1 << 20;
  uint64_t management_bits = 10'000'000'000;
  Picos arbiter_delay = std::chrono::milliseconds(1);
};

struct Scenario {
  // As an event names it.
  std::string LabelOf(uint32_t container) const {
    const Container& of = containers[container];
    return tenants[of.tenant] + "/" + of.name + "@" + std::to_string(of.host);
  }

  // Of a flow or a job; kNoTime if there is neither.
  Picos FirstStart() const {
    Picos first = kNoTime;
    for (const Flow& flow : flows) first = std::min(first, flow.start);
    for (const Workload& workload : workloads) {
      if (!workload.milestones.empty())
        first = std::min(first, gates[workload.milestones[0]].delay);
    }
    return first;
  }

  std::string title;
  uint32_t seed = 1;
  Picos duration = kNoTime;
  Picos warm_up{};
  std::optional<Picos> sample;
  Recording recording;

  roce::Topology topology;
  roce::Settings fabric;
  roce::TcpSettings tcp;
  uint8_t ack_timeout = 14;  // as a QP's `timeout`
  std::string_view scheduler;
  Picos message_delay{};  // between routers
  records::Policy policy = ffo::OpenPolicy();
  std::vector<Event> events;  // in order
  Migration migration;
  std::vector<Relocation> relocations;  // in order

  std::vector<Workload> workloads;
  std::vector<std::string> tenants;
  std::vector<Container> containers;
  // Those come first. If anything moves, the last tenant is kCopyTenant, and the rest are its.
  uint32_t workload_containers = 0;
  std::map<Node, uint32_t> copiers;  // its container on each host that a migration may touch
  std::vector<Connection> connections;
  std::vector<Flow> flows;
  std::vector<Gate> gates;

  std::vector<std::string> warnings;
};

}  // namespace freeflow::sim
