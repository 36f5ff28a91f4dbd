// One run, as plain data that has been checked. docs/simulator.md describes the file that it is
// from.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "backends/sim/settings.h"
#include "backends/sim/topology.h"
#include "core/types/ids.h"
#include "core/types/verbs.h"
#include "ffo/client/records.h"

namespace freeflow::sim {

using roce::kNoTime;
using roce::Node;
using roce::Picos;

inline constexpr uint64_t kScenarioVersion = 1;
inline constexpr Picos kLongestTime = std::chrono::days(1);
inline constexpr uint32_t kMaxHosts = 8192;
inline constexpr uint32_t kMaxSwitches = 2048;
inline constexpr uint32_t kMaxLinks = 65536;
inline constexpr uint64_t kLeastLinkBits = 1'000'000;
inline constexpr uint64_t kMostLinkBits = 10'000'000'000'000;
inline constexpr Picos kLongestLinkDelay = std::chrono::seconds(1);
inline constexpr uint32_t kMaxFlows = 4'000'000;
inline constexpr uint64_t kMaxFlowBytes = uint64_t{1} << 40;
inline constexpr uint32_t kMaxMoves = 1'000'000;
inline constexpr std::string_view kCopyTenant = "migration";
inline constexpr uint16_t kDefaultPort = 100;  // as in the field's files

// As a policy has it.
inline std::string HostName(Node host) { return "host" + std::to_string(host); }

struct Workload {
  std::string name;
  Opcode opcode = Opcode::kWrite;
  uint32_t message_bytes = 1 << 20;
  uint32_t depth = 16;
  Picos stop = kNoTime;  // when its programs are killed
};

struct Container {
  uint32_t tenant;
  std::string name;
  Node host;  // at the start
  Gid address;
};

// A pair of RC QPs. It is made for its first flow, and destroyed after its last.
struct Connection {
  uint32_t workload;
  uint32_t from;  // the container that posts
  uint32_t to;
  uint32_t flows = 0;
  uint32_t message_bytes = 0;  // the longest that it needs
  // These two only label it in fct.txt.
  uint16_t source_port;
  uint16_t port;
};

// So many bytes on a connection, as messages.
struct Flow {
  static constexpr uint64_t kEndless = UINT64_MAX;
  static constexpr uint32_t kNone = UINT32_MAX;

  uint32_t connection;
  uint64_t bytes;
  Picos start;            // kNoTime if it follows another
  uint32_t next = kNone;  // starts when this one has finished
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

  std::string title;
  uint32_t seed = 1;
  Picos duration = kNoTime;
  Picos warm_up{};
  std::optional<Picos> sample;

  roce::Topology topology;
  roce::Settings fabric;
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

  std::vector<std::string> warnings;
};

}  // namespace freeflow::sim
