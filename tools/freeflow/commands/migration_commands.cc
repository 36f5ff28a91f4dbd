#include "tools/freeflow/commands/migration_commands.h"

#include <fmt/format.h>

#include <iostream>

#include "backends/table.h"
#include "ffo/base/names/names.h"
#include "ffo/base/names/node_address.h"
#include "ffr/protocol/protocol.h"
#include "tools/freeflow/host/cluster_query.h"
#include "tools/freeflow/host/daemons.h"
#include "tools/freeflow/host/wait.h"

namespace freeflow::cli {
namespace {

using nlohmann::json;

// A program that ends meanwhile aborts a migration.
constexpr std::chrono::seconds kTimeToRetry{10};

std::string Milliseconds(int64_t ns) {
  return fmt::format("{:.1f} ms", static_cast<double>(ns) / 1e6);
}

Result<records::Container> FindContainerToMigrate(const api::Reply& cluster,
                                                  const MigrateOptions& options) {
  std::vector<records::Container> found;
  for (const records::Container& container : cluster.containers()) {
    if (container.name() == options.name &&
        container.tenant() == options.tenant.value_or(container.tenant()))
      found.push_back(container);
  }
  if (found.size() == 1) return found.front();
  return Failure{found.empty()
                     ? "no container is named " + ffo::Quoted(options.name) +
                           "; `freeflow status` lists them"
                     : "several tenants have a container of that name; pick one with --tenant"};
}

Result<records::Host> FindLiveHost(const api::Reply& cluster, const std::string& name) {
  const Result<NodeId> address = ffo::ParseNode(name);
  for (const api::HostState& state : cluster.hosts()) {
    if (state.host().name() != name && (!address || Raw(*address) != state.host().node())) continue;
    if (state.has_router()) return state.host();
    return Failure{"the host " + state.host().name() +
                   " has no router in touch; run `freeflow up` there"};
  }
  return Failure{"no host is named " + ffo::Quoted(name) + "; `freeflow status` lists them"};
}

Result<json> FollowMigration(admin::Client& router, const admin::Migrate& order) {
  const Result<admin::Client::Reply> ordered = router.Call(order);
  if (!ordered) return ordered.error();
  const admin::FollowMigration request{order.host, ordered->fields["id"]};
  Result<admin::Client::Reply> progress = Failure{};
  size_t shown = 0;
  WaitUntil(std::chrono::hours(24), [&] {
    progress = router.Call(request);
    for (; progress && shown < progress->fields["steps"].size(); ++shown)
      std::cerr << Cell(progress->fields["steps"][shown]) << '\n';
    return !progress || !progress->fields["result"].is_null();
  });
  if (!progress)
    return Failure{"lost track of the migration, which may go on; see `freeflow status`: " +
                   progress.error().message};
  json& result = progress->fields["result"];
  if (result.contains("error"))
    return Failure{"the container stays where it is: " + Cell(result["error"])};
  return result;
}

void PrintMigration(json result, bool as_json) {
  if (result.contains("warning")) std::cerr << "warning: " << Cell(result["warning"]) << '\n';
  const json& ours = result["freeflow_ns"];
  const json& criu = result["criu_ns"];
  if (ours.is_number())
    result["blackout_ns"] = ours.get<int64_t>() + (criu.is_number() ? criu.get<int64_t>() : 0);
  if (as_json) return PrintJson(result);
  std::cout << fmt::format("{} has moved from {} to {}.\n", Cell(result["name"]),
                           Cell(result["from"]), Cell(result["to"]));
  if (criu.is_number()) {
    std::cout << fmt::format("Blackout: {}, of which FreeFlow {} and CRIU {}.\n",
                             Milliseconds(result["blackout_ns"]), Milliseconds(ours),
                             Milliseconds(criu));
  } else if (ours.is_number()) {
    std::cout << fmt::format(
        "Blackout: {}, all FreeFlow's. The hosts share a machine, so CRIU was not needed.\n",
        Milliseconds(ours));
  }
}

}  // namespace

Result<int> Migrate(const MigrateOptions& options, bool as_json) {
  const admin::HostFolder folder = admin::HostFolder::FromEnvironment();
  api::Request describe;
  describe.mutable_describe();
  const Result<api::Reply> cluster = AskOrchestrator(folder, describe);
  if (!cluster) return cluster.error();
  if (!cluster->store_problem().empty())
    return Failure{"a migration needs the store: " + cluster->store_problem()};
  const Result<records::Container> container = FindContainerToMigrate(*cluster, options);
  if (!container) return container.error();
  const Result<records::Host> to = FindLiveHost(*cluster, options.to);
  if (!to) return to.error();
  if (to->node() == container->node())
    return Failure{"the container is on that host already; pick another with --to"};
  const std::string source = ffo::FormatNode(NodeId{container->node()});
  const Result<records::Host> from = FindLiveHost(*cluster, source);
  if (!from) return from.error();

  Result<admin::Client> router = ConnectToRouter(folder);
  const auto status = router ? router->Call(admin::Status{}) : router.error();
  if (!status) return status.error();
  admin::Migrate order{.tenant = container->tenant(),
                       .name = container->name(),
                       .to = to->node(),
                       .folder = to->folder(),
                       .criu = options.criu};
  if (status->fields["address"] != source) order.host = source;
  Result<json> result = Failure{};
  WaitUntil(kTimeToRetry, [&] {
    result = FollowMigration(*router, order);
    return result || !admin::IsWorthRetrying(result.error().message);
  });
  if (!result) return result.error();
  result->update({{"name", container->name()},
                  {"tenant", container->tenant()},
                  {"from", from->name()},
                  {"to", to->name()}});
  PrintMigration(*result, as_json);
  return 0;
}

Result<int> Restart(const RestartOptions& options, bool as_json) {
  if (const auto name = backend::NicName::Parse(options.changes.nic.value_or(backend::kDefaultNic));
      !name)
    return name.error();
  if (const auto cpus = admin::ShardCpusOf(options.changes); !cpus) return cpus.error();
  const Result<json> status =
      ReplaceRouter(admin::HostFolder::FromEnvironment(), options.changes, options.force);
  if (!status) return status.error();
  WarnOfCards(*status);
  const json result = {{"pid", status->at("pid")},
                       {"nic", status->at("nic")},
                       {"containers", status->at("containers").size()},
                       {"blackout_ns", status->at("restart_blackout_ns")}};
  if (as_json) {
    PrintJson(result);
  } else {
    std::cout << fmt::format("The new router is up: pid {}, {} NIC, {} containers. Blackout: {}.\n",
                             Cell(result["pid"]), Cell(result["nic"]), Cell(result["containers"]),
                             Milliseconds(result["blackout_ns"]));
  }
  return 0;
}

}  // namespace freeflow::cli
