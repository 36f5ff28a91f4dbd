// What `freeflow sim run` asks of the simulator. That is a program of its own, so that nothing else
// needs ns-3, and it gets this as its one argument.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace freeflow::sim {

// An empty name stands for no file.
struct Request {
  std::string scenario;
  std::string topology;
  std::string flows;
  std::string policy;
  std::string out;
  std::vector<std::string> settings;
  std::vector<std::string> sweeps;
  std::vector<std::string> plugins;
  std::string figures;  // their format, if they are wanted as files
  unsigned jobs = 0;    // 0 for one on each core
  bool no_report = false;
  bool as_json = false;
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Request, scenario, topology, flows, policy, out, settings,
                                   sweeps, plugins, figures, jobs, no_report, as_json)

}  // namespace freeflow::sim
