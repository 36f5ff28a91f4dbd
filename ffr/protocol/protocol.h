// The admin protocol between the `freeflow` command and the router.
//
// Each packet on the router's socket is one JSON object with a `version`. A request is one of the
// structs below, with its kOp in `op`. The reply has an `error`, or the fields that follow the
// arrow in the request's comment. A reply with `not_yet` says why the request must be repeated. A
// list goes on while its reply has a `next`, which is the `from` of the next request.
//
// To add a request, define it here and give it a row in the table of ffr/admin/admin_server.cc.
#pragma once

#include <string>
#include <vector>

#include "core/migration/protocol.h"
#include "ffr/protocol/json_message.h"

namespace freeflow::admin {

inline constexpr int kProtocolVersion = 1;
inline constexpr size_t kMaxPacketBytes = size_t{200} * 1024;
inline constexpr size_t kItemsPerReply = 64;
inline constexpr size_t kMaxTunnelPacketBytes = size_t{48} * 1024;

// The address of the peer router that is to answer. None for this one.
using Relay = std::optional<std::string>;

// -> {name, pid, nic, mode, ..., peers, containers: [...], next}
struct Status {
  static constexpr const char* kOp = "status";
  static constexpr const char* kList = "containers";
  Relay host;
  uint64_t from = 0;
  JSON_FIELDS(Status, host, from)
};

// -> {connections: [...], next}
struct ListConnections {
  static constexpr const char* kOp = "connections";
  static constexpr const char* kList = "connections";
  Relay host;
  uint64_t from = 0;
  JSON_FIELDS(ListConnections, host, from)
};

struct Configure {
  static constexpr const char* kOp = "configure";
  std::string mode;
  bool realtime = false;
  JSON_FIELDS(Configure, mode, realtime)
};

// It works across versions, since it is the way out of a mismatch.
struct Stop {
  static constexpr const char* kOp = "stop";
};

// A new router takes over. -> {shards}, and then ffr/migration/handover_link.h
struct HandOver {
  static constexpr const char* kOp = "hand_over";
  bool force = false;
  bool soft = false;  // the new router's NIC uses TCP streams
  JSON_FIELDS(HandOver, force, soft)
};

// Either end of one migration. The source names the target in `to`, and the target the source in
// `from`.
struct MigrationTerms {
  uint64_t id = 0;
  uint64_t from = 0;
  uint64_t to = 0;
  bool travels = false;  // the processes change machines
  JSON_FIELDS(MigrationTerms, id, from, to, travels)
};

// Makes a container that lasts as long as the connection. The caller has its name and addresses
// from the orchestrator. -> {confined, mtu, warning} or {needs_network: true}
//
// With `own_network`, the reply carries the namespaces of the tenant's network. If the tenant has
// none, the router asks for one, and the next Join carries its descriptors. Of two that race, the
// first wins.
struct Join {
  static constexpr const char* kOp = "join";
  std::string id;
  std::string claim;
  std::string name;
  std::string tenant;
  std::vector<std::string> addresses;
  std::string interface;
  bool own_network = false;
  bool attached = false;
  uint32_t vni = 0;
  // Whether its processes have a filter against commands to devices. With the second, the caller
  // gives them one if the reply says `confined`.
  bool confined = false;
  bool can_confine = false;
  bool virtual_machine = false;
  std::optional<MigrationTerms> move;  // if the container is migrating here
  uint32_t rails = UINT32_MAX;         // a bit for each that it may use
  std::string pod_namespace;
  std::string pod;
  JSON_FIELDS(Join, id, claim, name, tenant, addresses, interface, own_network, attached, vni,
              confined, can_confine, virtual_machine, move, rails, pod_namespace, pod)
};

// The caller's container has other addresses.
struct Readdress {
  static constexpr const char* kOp = "readdress";
  std::vector<std::string> addresses;
  std::string interface;
  JSON_FIELDS(Readdress, addresses, interface)
};

// Lists the containers with which the caller's may exchange no IP. -> {addresses: [...], next}
struct ListCutOff {
  static constexpr const char* kOp = "cut_off";
  static constexpr const char* kList = "addresses";
  std::string from;
  JSON_FIELDS(ListCutOff, from)
};

// The record of that id (attachment.h) has come, changed or gone.
struct Attach {
  static constexpr const char* kOp = "attach";
  std::string id;
  JSON_FIELDS(Attach, id)
};

// Orders a migration. The router passes it on to the container's supervisor, which carries it out,
// as the event kOp with an `id`. -> {id}
struct Migrate {
  static constexpr const char* kOp = "migrate";
  Relay host;
  std::string tenant;
  std::string name;
  uint64_t to = 0;
  std::string folder;  // the target's
  bool criu = false;   // even if both hosts share a machine
  uint64_t id = 0;
  JSON_FIELDS(Migrate, host, tenant, name, to, folder, criu, id)
};

// What the supervisor has reported so far. -> {steps: [...], result}
struct FollowMigration {
  static constexpr const char* kOp = "migration";
  Relay host;
  uint64_t id = 0;
  JSON_FIELDS(FollowMigration, host, id)
};

// After the reply, the connection carries packets to and from `freeflow adopt` on that node.
struct OpenTunnel {
  static constexpr const char* kOp = "tunnel";
  uint64_t to = 0;
  JSON_FIELDS(OpenTunnel, to)
};

// The next four are a supervisor's, about the migration of its container. They have no reply.
struct StartMigration {
  static constexpr const char* kOp = "depart";
  MigrationTerms move;
  JSON_FIELDS(StartMigration, move)
};

struct CancelMigration {
  static constexpr const char* kOp = "cancel";
  std::string why;
  JSON_FIELDS(CancelMigration, why)
};

struct DecideMigration {
  static constexpr const char* kOp = "decide";
  bool moved = false;
  JSON_FIELDS(DecideMigration, moved)
};

struct ReportMigration {
  static constexpr const char* kOp = "report";
  uint64_t id = 0;
  std::optional<std::string> step;
  nlohmann::json result;  // in the last report
  JSON_FIELDS(ReportMigration, id, step, result)
};

// An event is a packet to a supervisor that has an `event` in place of an `op`. This one says that
// the answer to ListCutOff may have changed for another reason than a newcomer.
inline constexpr const char* kFilterEvent = "filter";

// The event that says how far a migration has come on this host. At the target, kMigrated comes
// once the connections flow again.
struct MigrationProgress {
  migration::Stage event{};
  std::string why;
  // With kMigrated: the time since the connections stopped, or at the target since the decision.
  int64_t took_ns = 0;
  JSON_FIELDS(MigrationProgress, event, why, took_ns)
};

// `why` is the reason for which a restart or a migration was aborted.
inline bool IsWorthRetrying(std::string_view why) { return why.ends_with("; try again"); }

}  // namespace freeflow::admin

namespace freeflow::migration {

// The stages that a supervisor hears of.
NLOHMANN_JSON_SERIALIZE_ENUM(Stage, {{Stage::kNew, nullptr},
                                     {Stage::kPreparing, "preparing"},
                                     {Stage::kHandedOver, "stopped"},
                                     {Stage::kDetached, "detached"},
                                     {Stage::kInDoubt, "in_doubt"},
                                     {Stage::kReady, "ready"},
                                     {Stage::kMigrated, "moved"},
                                     {Stage::kAborted, "called_off"}})

}  // namespace freeflow::migration
