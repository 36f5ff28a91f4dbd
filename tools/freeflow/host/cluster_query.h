// Asks every router of the cluster for a list, through this host's.
#pragma once

#include "ffr/protocol/client.h"

namespace freeflow::cli {

struct ClusterList {
  // This one is first. Each has a `name`, and a `problem` that is empty if its router answered.
  nlohmann::json hosts;
  // Each has the name of its `host`.
  nlohmann::json items;
};

// `Request` is one of those for which cluster_query.cc instantiates this.
template <typename Request>
Result<ClusterList> AskEveryRouter(const admin::HostFolder& folder);

// A value as a table shows it.
std::string Cell(const nlohmann::json& value);
void PrintJson(const nlohmann::json& value);

}  // namespace freeflow::cli
