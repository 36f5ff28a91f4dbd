// Reads settings.h from a command line.
#pragma once

#include <CLI/CLI.hpp>
#include <filesystem>

#include "ffo/base/host/settings.h"

namespace freeflow::admin {

inline void AddShardFlags(CLI::App& app, Settings& settings) {
  app.add_option("--shards", settings.shards, "Threads that the containers are spread over")
      ->type_name("N")
      ->check(CLI::Range(1U, ffo::kMaxShards));
  app.add_option("--shard-cpus", settings.shard_cpus, "A CPU for each of them, such as 2-5")
      ->type_name("LIST");
}

inline void AddSettingsFlags(CLI::App& app, Settings& settings) {
  app.add_option("--nic", settings.nic,
                 "The NIC, such as soft (the default), rxe:DEV or mlx5:DEV[:PORT[:GID_INDEX]]. "
                 "For several cards, mlx5:DEV,mlx5:DEV or mlx5:all")
      ->type_name("NIC");
  const auto add_classes = [&](const std::string& flag, std::vector<unsigned>& values,
                               unsigned most, const std::string& what) {
    app.add_option(flag, values, what)
        ->type_name("N[,N,N]")
        ->delimiter(',')
        ->check(CLI::Range(0U, most));
  };
  add_classes("--traffic-class", settings.traffic_classes, 255,
              "The IP traffic class on the wire (DSCP times 4)");
  add_classes("--service-level", settings.service_levels, 15, "The service level on the wire");
  app.add_option("--pkey", settings.pkey, "The InfiniBand partition, such as 0x8001")
      ->type_name("KEY");
  app.add_option("--name", settings.name, "This host's name, in policy and output")
      ->type_name("NAME");
  app.add_option("--scheduler", settings.scheduler, "The scheduling policy: fair-share by default")
      ->type_name("NAME");
  AddShardFlags(app, settings);
  app.add_option(
         "--metrics", settings.metrics,
         "Serve the router's metrics and health there, and the orchestrator's on the next port")
      ->type_name("ADDR:PORT");
  app.add_option("--orchestrator-metrics", settings.orchestrator_metrics,
                 "Serve the orchestrator's there instead")
      ->type_name("ADDR:PORT");
  CLI::Option* store = app.add_option("--store", settings.store,
                                      "Join the cluster that keeps its state in this etcd")
                           ->type_name("etcd://HOST:PORT,...");
  app.add_option("--advertise", settings.advertise, "Where other hosts' routers reach this one")
      ->type_name("ADDR[:PORT]")
      ->needs(store);
  app.add_flag("--accept-processes", settings.accept_processes,
               "Let the other hosts migrate processes here, which runs their code as root")
      ->needs(store);
  app.add_flag("--no-encryption", settings.no_encryption,
               "Send soft's data in the clear to other hosts that have this flag too")
      ->needs(store);
  const auto add_file = [&](const std::string& flag, std::optional<std::string>& value,
                            const std::string& what) {
    return app.add_option(flag, value, what)
        ->transform(
            [](const std::string& path) { return std::filesystem::absolute(path).string(); })
        ->type_name("FILE")
        ->needs(store);
  };
  add_file("--token-file", settings.token_file, "A secret that all the hosts share");
  CLI::Option* authority =
      add_file("--etcd-ca", settings.etcd_ca, "etcd's authority, if it is not the token's");
  CLI::Option* certificate =
      add_file("--etcd-cert", settings.etcd_cert, "This host's certificate from it");
  CLI::Option* key = add_file("--etcd-key", settings.etcd_key, "That certificate's key");
  authority->needs(certificate->needs(key->needs(authority)));
}

}  // namespace freeflow::admin
