#include "tools/freeflow/host/cluster_query.h"

#include <iostream>

#include "tools/freeflow/host/daemons.h"

namespace freeflow::cli {
namespace {

using nlohmann::json;

// A new connection for each, since one that has timed out may yet bring its answer.
template <typename Request>
Result<json> AskPeer(const admin::HostFolder& folder, const json& peer) {
  if (peer["linked"] == false) return Failure{peer["problem"]};
  Result<admin::Client> client = ConnectToRouter(folder);
  if (!client) return client.error();
  client->SetTimeout(std::chrono::seconds(2));
  Result<json> answer = client->List(Request{.host = peer["address"].get<std::string>()});
  return !answer && answer.error().code == ETIMEDOUT ? Failure{"it does not answer"} : answer;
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

template <typename Request>
Result<ClusterList> AskEveryRouter(const admin::HostFolder& folder) {
  Result<admin::Client> client = ConnectToRouter(folder);
  if (!client) return client.error();
  const Result<admin::Client::Reply> status = client->Call(admin::Status{});
  const Result<json> own = status ? client->List(Request{}) : status.error();
  if (!own) return own.error();
  ClusterList all{json::array(), json::array()};
  Add(all, {{"name", status->fields["name"]}, {"problem", ""}}, *own, Request::kList);
  for (const json& peer : status->fields["peers"]) {
    const Result<json> answer = AskPeer<Request>(folder, peer);
    Add(all,
        {{"name", peer["name"]},
         {"address", peer["address"]},
         {"problem", answer ? "" : answer.error().message}},
        answer ? *answer : json::object(), Request::kList);
  }
  return all;
}

template Result<ClusterList> AskEveryRouter<admin::Status>(const admin::HostFolder&);
template Result<ClusterList> AskEveryRouter<admin::ListConnections>(const admin::HostFolder&);

std::string Cell(const json& value) {
  if (value.is_null()) return "-";
  return value.is_string() ? value.get<std::string>() : value.dump();
}

void PrintJson(const json& value) {
  std::cout << value.dump(2, ' ', false, json::error_handler_t::replace) << '\n';
}

}  // namespace freeflow::cli
