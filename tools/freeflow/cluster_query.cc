#include "tools/freeflow/cluster_query.h"

#include <iostream>

#include "tools/freeflow/daemons.h"

namespace freeflow::cli {
namespace {

using nlohmann::json;

// A new connection for each, since one that has timed out may yet bring its answer.
os::Result<json> AskPeer(const admin::HostFolder& folder, const json& peer, const char* op,
                         const char* list) {
  if (peer["linked"] == false) return os::Failure{peer["problem"]};
  os::Result<admin::Client> client = ConnectToRouter(folder);
  if (!client) return client.failure();
  client->SetPatience(std::chrono::seconds(2));
  os::Result<json> answer = client->List({{"op", op}, {"host", peer["address"]}}, list);
  return !answer && answer.failure().error == ETIMEDOUT ? os::Failure{"it does not answer"}
                                                        : answer;
}

void Add(ClusterList& all, json host, json answer, const char* list) {
  for (json& item : answer[list]) {
    item["host"] = host["name"];
    all.items.push_back(std::move(item));
  }
  answer.erase(list);
  host.update(answer);
  all.hosts.push_back(std::move(host));
}

}  // namespace

os::Result<ClusterList> AskEveryRouter(const admin::HostFolder& folder, const char* op,
                                       const char* list) {
  os::Result<admin::Client> client = ConnectToRouter(folder);
  if (!client) return client.failure();
  const os::Result<admin::Client::Reply> status = client->Call({{"op", "status"}});
  const os::Result<json> own = status ? client->List({{"op", op}}, list) : status.failure();
  if (!own) return own.failure();
  ClusterList all{json::array(), json::array()};
  Add(all, {{"name", status->fields["name"]}, {"problem", ""}}, *own, list);
  for (const json& peer : status->fields["peers"]) {
    const os::Result<json> answer = AskPeer(folder, peer, op, list);
    Add(all,
        {{"name", peer["name"]},
         {"address", peer["address"]},
         {"problem", answer ? "" : answer.failure().message}},
        answer ? *answer : json::object(), list);
  }
  return all;
}

std::string Cell(const json& value) {
  if (value.is_null()) return "-";
  return value.is_string() ? value.get<std::string>() : value.dump();
}

void PrintJson(const json& value) {
  std::cout << value.dump(2, ' ', false, json::error_handler_t::replace) << '\n';
}

}  // namespace freeflow::cli
