#include "tools/freeflow/commands/status.h"

#include <fmt/format.h>

#include <iostream>

#include "ffo/client/records.h"
#include "tools/freeflow/commands/table.h"
#include "tools/freeflow/host/cluster_query.h"
#include "tools/freeflow/host/daemons.h"

namespace freeflow::cli {
namespace {

using nlohmann::json;

std::string Bytes(const json& value) { return value.is_null() ? "-" : FormatBytes(value); }

// Of a host whose router did not answer, the store still knows the containers.
void AddWhatIsStored(const api::Reply& stored, ClusterList& all) {
  for (const api::HostState& state : stored.hosts()) {
    const auto host = std::ranges::find(all.hosts, json(state.host().name()),
                                        [](const json& item) { return item["name"]; });
    if (host == all.hosts.end()) continue;
    if (stored.store_problem().empty())
      host->update({{"in_touch", state.in_touch()}, {"has_policy", state.has_policy()}});
    if (host->at("problem").get<std::string>().empty()) continue;
    for (const records::Container& container : stored.containers()) {
      if (container.node() != state.host().node()) continue;
      all.items.push_back({{"name", container.name()},
                           {"tenant", container.tenant()},
                           {"host", state.host().name()},
                           {"address", ffo::FormatAddress(ffo::AddressesOf(container).Primary())},
                           {"own_network", container.own_network()}});
    }
  }
}

std::string StateOf(json& host) {
  if (!Cell(host["problem"]).empty()) return "not reached: " + Cell(host["problem"]);
  if (host["follows_orchestrator"] == false) return "up, without its orchestrator";
  if (host["in_touch"] == false) return "up, cut off from the store";
  return host["has_policy"] == false ? "up, with an older policy" : "up";
}

std::string NicOf(json& host) {
  const size_t cards = host["cards"].size();
  return cards > 1 ? std::to_string(cards) + " cards" : Cell(host["nic"]);
}

// Of the hosts that have several cards, or one that is not up.
void PrintCards(json& hosts) {
  std::vector<Row> rows = {{"HOST", "DEVICE", "CARD", "SENT", "RECEIVED", "STATE"}};
  for (json& host : hosts) {
    for (json& card : host["cards"]) {
      if (host["cards"].size() == 1 && card["up"] == true) continue;
      rows.push_back({Cell(host["name"]), Cell(card["device"]), Cell(card["nic"]),
                      Bytes(card["transmit_bytes"]), Bytes(card["receive_bytes"]),
                      card["up"] == true ? "up" : Cell(card["problem"])});
    }
  }
  if (rows.size() > 1) std::cout << FormatTable(rows) << '\n';
}

void PrintRefusals(json& hosts) {
  constexpr std::chrono::minutes kRecent{10};
  std::vector<Row> rows = {{"REFUSED", "ERROR", "CONTAINER", "TENANT", "TIMES", "LAST", "CAUSE"}};
  for (json& host : hosts) {
    for (json& one : host["refusals"]) {
      const std::chrono::nanoseconds age(one.value("age_ns", int64_t{0}));
      if (age > kRecent) continue;
      rows.push_back({Cell(one["verb"]), Cell(one["error"]), Cell(one["container"]),
                      Cell(one["tenant"]), Cell(one["count"]),
                      fmt::format("{} s ago", age / std::chrono::seconds(1)), Cell(one["cause"])});
    }
  }
  if (rows.size() > 1) std::cout << '\n' << FormatTable(rows);
}

void PrintTables(ClusterList& all) {
  std::vector<Row> hosts = {{"HOST", "ADDRESS", "NIC", "MODE", "PID", "STATE"}};
  for (json& host : all.hosts)
    hosts.push_back({Cell(host["name"]), Cell(host["address"]), NicOf(host), Cell(host["mode"]),
                     Cell(host["pid"]), StateOf(host)});
  std::vector<Row> rows = {{"CONTAINER", "TENANT", "HOST", "ADDRESS", "QPS", "REGIONS", "MEMORY",
                            "REQUESTS", "MOVED", "ERRORS", "DENIED"}};
  for (json& container : all.items) {
    rows.push_back(
        {Cell(container["name"]), Cell(container["tenant"]), Cell(container["host"]),
         Cell(container["address"]) +
             (container["own_network"] || container.value("attached", false) ? "" : " (host)"),
         Cell(container["qps"]), Cell(container["regions"]), Bytes(container["registered_bytes"]),
         Cell(container["requests"]), Bytes(container["bytes"]), Cell(container["errors"]),
         Cell(container["denials"])});
  }
  std::cout << FormatTable(hosts) << '\n';
  PrintCards(all.hosts);
  std::cout << (all.items.empty() ? "No containers.\n" : FormatTable(rows));
  PrintRefusals(all.hosts);
}

void SortBy(json& items, const std::vector<const char*>& fields) {
  std::stable_sort(items.begin(), items.end(), [&](const json& one, const json& other) {
    const auto differing =
        std::ranges::find_if(fields, [&](const char* field) { return one[field] != other[field]; });
    return differing != fields.end() && one[*differing] < other[*differing];
  });
}

}  // namespace

Result<int> Status(bool as_json) {
  const admin::HostFolder folder = admin::HostFolder::FromEnvironment();
  Result<ClusterList> all = AskEveryRouter<admin::Status>(folder);
  if (!all) return all.error();
  all->hosts[0]["folder"] = folder.path().string();
  api::Request request;
  request.mutable_describe();
  const Result<api::Reply> stored = AskOrchestrator(folder, request);
  if (stored) AddWhatIsStored(*stored, *all);
  SortBy(all->items, {"tenant", "name"});
  const std::string problem = stored ? stored->store_problem() : stored.error().message;
  if (as_json) {
    PrintJson(
        {{"hosts", all->hosts},
         {"containers", all->items},
         {"orchestrator", {{"pid", stored ? json(stored->pid()) : json()}, {"problem", problem}}}});
    return 0;
  }
  PrintTables(*all);
  if (!problem.empty()) std::cerr << "warning: " << problem << '\n';
  return 0;
}

Result<int> Connections(bool as_json) {
  Result<ClusterList> all =
      AskEveryRouter<admin::ListConnections>(admin::HostFolder::FromEnvironment());
  if (!all) return all.error();
  SortBy(all->items, {"tenant", "container", "qpn"});
  if (as_json) {
    PrintJson({{"hosts", all->hosts}, {"connections", all->items}});
    return 0;
  }
  const auto end = [](const json& place, const json& qpn) {
    return Cell(place) + " QP " + Cell(qpn);
  };
  std::vector<Row> rows = {{"CONTAINER", "TENANT", "TYPE", "STATE", "FROM", "TO", "PORT",
                            "PHYSICAL FROM", "PHYSICAL TO", "PATH"}};
  for (const json& item : all->items) {
    rows.push_back(
        {Cell(item["container"]), Cell(item["tenant"]), Cell(item["type"]), Cell(item["state"]),
         end(item["address"], item["qpn"]), end(item["peer_address"], item["peer_qpn"]),
         item["port"].is_null() ? "-" : Cell(item["port"]), end(item["host"], item["physical_qpn"]),
         end(item["peer_is_outside"] == true ? json("outside") : item["peer_host"],
             item["peer_physical_qpn"]),
         Cell(item["datapath"]) + ": " + Cell(item["datapath_reason"])});
  }
  std::cout << (all->items.empty() ? "No connections.\n" : FormatTable(rows));
  for (const json& host : all->hosts) {
    if (!Cell(host["problem"]).empty())
      std::cerr << fmt::format("warning: the host {} is left out: {}\n", Cell(host["name"]),
                               Cell(host["problem"]));
  }
  return 0;
}

}  // namespace freeflow::cli
