#include "tools/freeflow/commands/simulate.h"

#include <fmt/format.h>

#include <cstdlib>
#include <set>

#include "ffo/base/os/system_failure.h"
#include "tools/freeflow/host/environment.h"
#include "tools/freeflow/host/installation.h"

namespace freeflow::cli {
namespace {

// A plain word that names no file is one of the installed studies.
Result<std::string> FindScenario(const std::string& word, const std::filesystem::path& studies) {
  std::error_code ignored;
  if (word.empty() || word.find_first_of("./") != std::string::npos ||
      (std::filesystem::exists(word, ignored) && !std::filesystem::is_directory(word, ignored)))
    return word;
  std::set<std::string> names;
  for (const auto& study : std::filesystem::directory_iterator(studies, ignored)) {
    if (study.path().stem() == word) return study.path().string();
    names.insert(study.path().stem());
  }
  return Failure{fmt::format("there is no file or study named {}. The studies are: {}", word,
                             fmt::join(names, ", "))};
}

}  // namespace

Result<int> Simulate(sim::Request request) {
  if (request.scenario.empty() && (request.topology.empty() || request.flows.empty()))
    return Failure{
        "name a scenario, or both --topology and --flows; see `freeflow sim run --help`"};
  const Installation installation = Installation::OfThisProgram();
  const Result<std::string> scenario = FindScenario(request.scenario, installation.studies);
  if (!scenario) return scenario.error();
  request.scenario = *scenario;
  std::vector<std::string> command = {installation.simulator, nlohmann::json(request).dump()};
  // Huge pages for the heap make a large fabric half again as fast.
  setenv("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1", /*overwrite=*/0);
  Exec(command);
  return os::SystemFailure("cannot run " + command[0]);
}

}  // namespace freeflow::cli
