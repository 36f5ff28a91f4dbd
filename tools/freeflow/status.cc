#include "tools/freeflow/status.h"

#include <sys/utsname.h>

#include <iostream>

#include "ffr/admin/client.h"
#include "tools/freeflow/table.h"

namespace freeflow::cli {
namespace {

using nlohmann::json;

std::string Cell(const json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

void PrintTables(const json& host, const json& containers) {
  std::cout << FormatTable({{"HOST", "NIC", "MODE", "PID", "FOLDER"},
                            {Cell(host["name"]), Cell(host["nic"]), Cell(host["mode"]),
                             Cell(host["pid"]), Cell(host["folder"])}});
  if (!host["peers"].empty()) {
    std::vector<Row> peers = {{"PEER", "LINK"}};
    for (const json& peer : host["peers"])
      peers.push_back(
          {Cell(peer["address"]), peer["linked"] ? "up" : "down: " + Cell(peer["problem"])});
    std::cout << '\n' << FormatTable(peers);
  }
  if (containers.empty()) {
    std::cout << "\nNo containers.\n";
    return;
  }
  std::vector<Row> rows = {{"CONTAINER", "TENANT", "ADDRESS", "QPS", "REGIONS", "MEMORY",
                            "REQUESTS", "MOVED", "ERRORS"}};
  for (const json& container : containers) {
    rows.push_back({Cell(container["name"]), Cell(container["tenant"]),
                    Cell(container["address"]) + (container["own_network"] ? "" : " (host)"),
                    Cell(container["qps"]), Cell(container["regions"]),
                    FormatBytes(container["registered_bytes"]), Cell(container["requests"]),
                    FormatBytes(container["bytes"]), Cell(container["errors"])});
  }
  std::cout << '\n' << FormatTable(rows);
}

}  // namespace

os::Result<int> Status(bool as_json) {
  const admin::HostFolder folder = admin::HostFolder::FromEnvironment();
  os::Result<admin::Client> client = admin::Client::Connect(folder);
  if (!client && admin::Client::MeansNoRouter(client.failure())) {
    return os::Failure{"no router runs in " + folder.path().string() +
                       "; start one with `freeflow up`"};
  }
  if (!client) return client.failure();
  os::Result<json> host = client->Status();
  if (!host) return host.failure();

  const json containers = std::move((*host)["containers"]);
  host->erase("containers");
  utsname system{};
  uname(&system);
  (*host)["name"] = system.nodename;
  (*host)["folder"] = folder.path().string();
  if (as_json) {
    const json all = {{"hosts", json::array({*host})}, {"containers", containers}};
    std::cout << all.dump(2, ' ', false, json::error_handler_t::replace) << '\n';
  } else {
    PrintTables(*host, containers);
  }
  return 0;
}

}  // namespace freeflow::cli
