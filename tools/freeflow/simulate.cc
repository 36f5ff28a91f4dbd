#include "tools/freeflow/simulate.h"

#include <cstdlib>

#include "tools/freeflow/environment.h"
#include "tools/freeflow/installation.h"

namespace freeflow::cli {

os::Result<int> Simulate(const sim::Request& request) {
  if (request.scenario.empty() && (request.topology.empty() || request.flows.empty()))
    return os::Failure{
        "name a scenario, or both --topology and --flows; see `freeflow sim run --help`"};
  std::vector<std::string> command = {Installation::OfThisProgram().simulator,
                                      nlohmann::json(request).dump()};
  // Huge pages for the heap make a large fabric half again as fast.
  setenv("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1", /*overwrite=*/0);
  Exec(command);
  return os::SystemFailure("cannot run " + command[0]);
}

}  // namespace freeflow::cli
