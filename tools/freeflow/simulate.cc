#include "tools/freeflow/simulate.h"

#include "tools/freeflow/environment.h"
#include "tools/freeflow/installation.h"

namespace freeflow::cli {

os::Result<int> Simulate(const sim::Request& request) {
  if (request.scenario.empty() && (request.topology.empty() || request.flows.empty()))
    return os::Failure{
        "name a scenario, or both --topology and --flows; see `freeflow sim run --help`"};
  std::vector<std::string> command = {Installation::OfThisProgram().simulator,
                                      nlohmann::json(request).dump()};
  Exec(command);
  return os::SystemFailure("cannot run " + command[0]);
}

}  // namespace freeflow::cli
