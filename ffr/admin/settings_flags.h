// Reads settings.h from a command line.
#pragma once

#include <CLI/CLI.hpp>
#include <filesystem>

#include "ffr/admin/settings.h"

namespace freeflow::admin {

inline void AddSettingsFlags(CLI::App& app, Settings& settings) {
  app.add_option("--nic", settings.nic,
                 "soft (the default), rxe:DEV or mlx5:DEV[:PORT[:GID_INDEX]]")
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
  CLI::Option* advertise =
      app.add_option("--advertise", settings.advertise, "Where other hosts' routers reach this one")
          ->type_name("ADDR[:PORT]");
  app.add_option("--peer", settings.peers, "Another host's --advertise; repeat it for each")
      ->type_name("ADDR[:PORT]")
      ->needs(advertise);
  advertise->needs(
      app.add_option("--token-file", settings.token_file, "A secret that all the hosts share")
          ->transform(
              [](const std::string& path) { return std::filesystem::absolute(path).string(); })
          ->type_name("FILE")
          ->needs(advertise));
}

}  // namespace freeflow::admin
