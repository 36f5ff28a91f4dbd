#include "ffr/admin/admin_reports.h"

#include <nlohmann/json.hpp>
#include <numeric>

#include "ffo/base/names/node_address.h"

namespace freeflow::router {
namespace {

using nlohmann::json;

// As libibverbs has them.
constexpr std::array kStateNames = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};

json DescribeHindrances(const Hindrances& hindered) {
  json all;
  for (size_t i = 0; i < hindered.size(); ++i) all[kHindranceNames.at(i)] = hindered[i].count();
  return all;
}

json Describe(const AdminReports& of, const Containers::Container& container) {
  const ContainerSpec& spec = container.spec;
  const ContainerReport report = container.Report();
  const Shard& shard = container.runner.shard();
  return {{"name", spec.name},
          {"tenant", spec.tenant},
          {"address", ffo::FormatAddress(spec.addresses.Primary())},
          {"ipv6_address",
           spec.addresses.ipv6 ? json(ffo::FormatAddress(*spec.addresses.ipv6)) : json()},
          {"own_network", spec.own_network},
          {"attached", spec.attached},
          {"virtual_machine", spec.virtual_machine},
          {"shard", container.runner.index()},
          {"contexts", report.usage.contexts},
          {"pds", report.usage.pds},
          {"cqs", report.usage.cqs},
          {"qps", report.usage.qps},
          {"cm_ids", report.usage.cm_ids},
          {"cm_listeners", report.usage.cm_listeners},
          {"memberships", report.usage.memberships},
          {"regions", report.usage.regions},
          {"registered_bytes", report.usage.registered_bytes},
          {"memory_bytes", report.memory_bytes},
          {"requests", report.traffic.requests},
          {"bytes", report.traffic.bytes},
          {"self_reported_requests", report.self_reported.requests},
          {"self_reported_bytes", report.self_reported.bytes},
          {"exposed_to_denied_peer",
           container.admission.is_closed
               ? json()
               : json(!shard.capabilities().lends_queues && shard.NeedsReclaim(container.id))},
          {"errors", report.traffic.errors},
          {"denials", report.traffic.denials},
          {"protocol_faults", container.faults},
          {"transmit_bytes", report.traffic.bytes_out()},
          {"receive_bytes", report.traffic.bytes_in()},
          {"throttled_ns", report.throttled.count()},
          {"tenant_throttled_ns", of.containers.ReportOn(spec.tenant).throttled.count()},
          {"held_ns", DescribeHindrances(report.hindered)},
          {"turns", std::reduce(report.waits.counts.begin(), report.waits.counts.end())},
          {"wait_ns", report.waits.sum.count()},
          {"serial", Raw(container.id)},
          {"sampled_at_ns", Now().count()}};
}

json DescribeShards(const Shards& shards) {
  json all = json::array();
  for (uint32_t i = 0; i < shards.size(); ++i) {
    all.push_back({{"cpu", shards.cpus().empty() ? json() : json(shards.cpus()[i])},
                   {"containers", shards.placement.LoadOf(i)},
                   {"busy_ns", shards[i].pacer().busy().count()}});
  }
  return all;
}

json DescribeCards(const Shards& shards) {
  json all = json::array();
  for (const Card& card : shards.rails().cards()) {
    const RailId rail{static_cast<uint32_t>(all.size())};
    const RailReport report = shards.Report(rail);
    all.push_back(
        {{"device", abi::DeviceName(rail)},
         {"nic", card.name()},
         {"up", report.port_is_up},
         {"problem",
          card.problem.empty() && !report.port_is_up ? "its port is down" : card.problem},
         {"line_bits_per_second", card.is_open() ? card.NicOf(0)->capabilities().line_bits : 0},
         {"transmit_bytes", report.traffic.bytes_out()},
         {"receive_bytes", report.traffic.bytes_in()}});
  }
  return all;
}

json DescribeRefusals(const RefusalLog& log) {
  json all = json::array();
  for (const RefusalLog::Entry& entry : log.entries()) {
    all.push_back({{"tenant", entry.tenant},
                   {"container", entry.container},
                   {"verb", entry.kind.verb},
                   {"error", entry.kind.error},
                   {"cause", entry.cause},
                   {"count", entry.count},
                   {"age_ns", Duration(std::chrono::steady_clock::now() - entry.at).count()}});
  }
  return all;
}

json DescribeHost(const AdminReports& of) {
  json peers = json::array();
  for (const auto& [node, problem] : of.links.Problems()) {
    peers.push_back({{"name", of.directory.NameOf(node)},
                     {"address", ffo::FormatNode(node)},
                     {"linked", problem.empty()},
                     {"problem", problem}});
  }
  const NodeId self = of.directory.self();
  Traffic traffic;
  for (const Traffic& part : of.containers.TrafficByShard()) traffic += part;
  const SelfReported self_reported = of.containers.SumSelfReported();
  const Pacer& pacer = of.shards[0].pacer();
  return {
      {"name", of.directory.NameOf(self)},
      {"address", self == ffo::kLoneNode ? json() : json(ffo::FormatNode(self))},
      {"pid", getpid()},
      {"service", of.is_service},
      {"nic", of.shards.rails().Name()},
      {"cards", DescribeCards(of.shards)},
      {"flags", of.settings.AsFlags()},
      {"peers", std::move(peers)},
      {"shards", DescribeShards(of.shards)},
      {"mode", admin::kModeNames.at(Raw(pacer.mode()))},
      {"realtime", pacer.may_use_realtime()},
      {"follows_orchestrator", of.follower.in_step()},
      {"policy_learned_at_ns", of.policy_learned_at.count()},
      {"requests", traffic.requests},
      {"bytes", traffic.bytes},
      {"self_reported_requests", self_reported.requests},
      {"self_reported_bytes", self_reported.bytes},
      {"errors", traffic.errors},
      {"denials", traffic.denials},
      {"refusals", DescribeRefusals(of.containers.refusals())},
      {"busy_ns", of.Busy().count()},
      {"throttled_ns", of.Throttled().count()},
      {"sampled_at_ns", Now().count()},
      {"restart_blackout_ns", of.restart_blackout ? json(of.restart_blackout->count()) : json()},
      {"remote_addresses", of.directory.remote_addresses()}};
}

json Status(const AdminReports& of, uint64_t from) {
  json reply = from == 0 ? DescribeHost(of) : json::object();
  json& containers = reply["containers"] = json::array();
  const auto& all = of.containers.all();
  auto next = all.lower_bound(ContainerId{from});
  for (; next != all.end() && containers.size() < admin::kItemsPerReply; ++next)
    containers.push_back(Describe(of, next->second));
  if (next != all.end()) reply["next"] = Raw(next->first);
  return reply;
}

// The upper half of `from` is the shard, and the lower its cursor.
json Connections(const AdminReports& of, uint64_t from) {
  json reply = {{"connections", json::array()}};
  const uint64_t shard = from >> 32;
  if (shard >= of.shards.size()) return reply;
  auto cursor = static_cast<uint32_t>(from);
  for (const ConnectionReport& report :
       of.shards[shard].shard().ListConnections(cursor, admin::kItemsPerReply)) {
    const auto container = of.containers.all().find(report.container);
    if (container == of.containers.all().end()) continue;
    reply["connections"].push_back(
        {{"tenant", container->second.spec.tenant},
         {"container", container->second.spec.name},
         {"device", abi::DeviceName(report.rail)},
         {"type", report.type == QpType::kRc ? "RC" : "UC"},
         {"state", kStateNames.at(Raw(report.state))},
         {"address", ffo::FormatAddress(report.names.from.address)},
         {"qpn", Raw(report.names.from.qpn)},
         {"physical_qpn", Raw(report.physical)},
         {"peer_address", ffo::FormatAddress(report.names.to.address)},
         {"peer_qpn", Raw(report.names.to.qpn)},
         {"port", report.port ? json(*report.port) : json()},
         {"bytes", report.bytes},
         {"self_reported_bytes", report.self_reported.bytes},
         {"datapath", IsDirect(report.datapath) ? "direct" : "routed"},
         {"datapath_reason", kDatapathReasons.at(Raw(report.datapath))},
         {"peer_is_outside", report.outside},
         {"peer_host",
          report.peer_node ? json(of.directory.NameOf(ffo::HostOf(*report.peer_node))) : json()},
         {"peer_physical_qpn", report.peer_physical ? json(Raw(*report.peer_physical)) : json()}});
  }
  if (cursor != 0) reply["next"] = shard << 32 | cursor;
  if (cursor == 0 && shard + 1 < of.shards.size()) reply["next"] = (shard + 1) << 32;
  return reply;
}

}  // namespace

Duration AdminReports::Busy() const {
  Duration sum{};
  for (const auto& runner : shards.all()) sum += runner->pacer().busy();
  return sum;
}

Duration AdminReports::Throttled() const {
  Duration longest{};
  for (const auto& runner : shards.all())
    longest = std::max(longest, runner->shard().LinkThrottled());
  return longest;
}

json AdminReports::Answer(const admin::Status& request) const {
  return Status(*this, request.from);
}

json AdminReports::Answer(const admin::ListConnections& request) const {
  return Connections(*this, request.from);
}

}  // namespace freeflow::router
