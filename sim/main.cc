// The simulator's program, which `freeflow sim run` starts with a Request.
#include <fmt/format.h>
#include <sched.h>
#include <spawn.h>
#include <sys/wait.h>

#include <fstream>
#include <iostream>
#include <set>

#include "sim/results/summary.h"
#include "sim/results/tables.h"
#include "sim/results/text_file.h"
#include "sim/runner.h"
#include "sim/scenario/study.h"

namespace freeflow::sim {
namespace {

using Path = std::filesystem::path;

constexpr const char* kSummaryName = "summary.json";
constexpr const char* kReportName = "report.html";

std::string Dump(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

os::MaybeFailure WriteSummary(const Path& folder, const Json& summary) {
  return TextFile::Write(folder / kSummaryName,
                         [&](TextFile& file) { file.Line("{}", Dump(summary)); });
}

// No result of an earlier run is left to be taken for this one's.
os::MaybeFailure Prepare(const Path& folder) {
  std::error_code error;
  create_directories(folder, error);
  if (error) return os::SystemFailure("cannot make the folder " + folder.string(), error.value());
  if (access(folder.c_str(), W_OK) != 0)
    return os::SystemFailure("cannot write in " + folder.string());
  for (const char* name : {kSummaryName, kReportName}) unlink((folder / name).c_str());
  RemoveTables(folder);
  return std::nullopt;
}

std::string NameOf(size_t run) { return fmt::format("run-{}", run + 1); }

os::MaybeFailure RunOne(const Study& study, size_t run, const Path& folder,
                        const Progress& progress) {
  const os::Result<Scenario> scenario = study.ScenarioOf(run);
  if (!scenario) return scenario.failure();
  if (os::MaybeFailure failure = Prepare(folder)) return failure;
  const Observations seen = Run(*scenario, progress);
  const std::vector<Completion> completions = CompletionsOf(*scenario, seen);
  if (os::MaybeFailure failure = WriteTables(folder, *scenario, seen, completions)) return failure;
  return WriteSummary(folder, Summarize(*scenario, seen, completions));
}

Json ReadSummary(const Path& folder) { return Json::parse(std::ifstream(folder / kSummaryName)); }

Json SummarizeSweep(const Study& study, const Path& out) {
  Json runs = Json::array();
  for (size_t run = 0; run < study.runs(); ++run) {
    Json& entry = runs.emplace_back(Json{{"folder", NameOf(run)}, {"settings", Json::object()}});
    for (const auto& [key, value] : study.SettingsOf(run)) entry["settings"][key] = value;
    entry.update(ReadSummary(out / NameOf(run)));
  }
  return {{"version", kResultsVersion},
          {"simulated", true},
          {"title", runs[0]["title"]},
          {"runs", runs}};
}

void Print(const Json& summary, bool as_json) {
  std::set<std::string> said;
  for (const Json& run : summary.value("runs", Json::array({summary}))) {
    for (const std::string warning : run["warnings"]) {
      if (said.insert(warning).second) std::cerr << "freeflow: warning: " << warning << '\n';
    }
    if (as_json) continue;
    if (run.contains("settings")) {
      std::cout << run["folder"].get<std::string>();
      for (const auto& setting : run["settings"].items())
        std::cout << ' ' << setting.key() << '=' << setting.value().get<std::string>();
      std::cout << "\n  ";
    }
    std::cout << Describe(run) << '\n';
  }
  if (as_json) std::cout << Dump(summary) << '\n';
  std::cout.flush();
}

// The plotter is beside this program.
os::MaybeFailure WriteReport(const Path& out) {
  std::string plotter =
      std::filesystem::read_symlink("/proc/self/exe").parent_path() / "sim-report";
  std::string folder = absolute(out);
  const std::array<char*, 3> words = {plotter.data(), folder.data(), nullptr};
  pid_t child = 0;
  int status = 0;
  const int error = posix_spawn(&child, words[0], nullptr, nullptr, words.data(), environ);
  if (error == 0 && waitpid(child, &status, 0) == child && status == 0) return std::nullopt;
  return os::Failure{fmt::format(
      "the results are in {}, but without {}: {} {}. It needs python3-matplotlib; --no-report does "
      "without",
      out.string(), kReportName, plotter, error == 0 ? DescribeEnd(status) : "cannot be started")};
}

size_t Cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

os::MaybeFailure Serve(const Request& request) {
  Files files;
  const os::Result<Study> study = Study::Read(request, files);
  if (!study) return study.failure();
  // A fault in the last run shows before the first has taken its hours.
  for (size_t run = 0; run < study->runs(); ++run) {
    if (const os::Result<Scenario> scenario = study->ScenarioOf(run); !scenario)
      return scenario.failure();
  }
  const Path out = request.out;
  if (os::MaybeFailure failure = Prepare(out)) return failure;
  const Job job = [&](size_t run, const Progress& progress) {
    return RunOne(*study, run, study->is_sweep() ? out / NameOf(run) : out, progress);
  };
  if (os::MaybeFailure failure =
          RunJobs(study->runs(), request.jobs != 0 ? request.jobs : Cores(), job))
    return failure;
  const Json summary = study->is_sweep() ? SummarizeSweep(*study, out) : ReadSummary(out);
  if (os::MaybeFailure failure = study->is_sweep() ? WriteSummary(out, summary) : std::nullopt)
    return failure;
  Print(summary, request.as_json);
  if (os::MaybeFailure failure = request.no_report ? std::nullopt : WriteReport(out))
    return failure;
  if (!request.as_json)
    std::cout << "Simulated, not run on hardware. See "
              << (out / (request.no_report ? kSummaryName : kReportName)).string() << '\n';
  return std::nullopt;
}

}  // namespace
}  // namespace freeflow::sim

int main(int argc, char** argv) {
  using freeflow::os::Failure;
  try {
    const freeflow::os::MaybeFailure failure =
        argc == 2 ? freeflow::sim::Serve(nlohmann::json::parse(argv[1]))
                  : Failure{"start the simulator with `freeflow sim run`"};
    if (failure) std::cerr << "freeflow: " << failure->message << '\n';
    return failure ? 1 : 0;
  } catch (const std::exception& error) {  // from a library
    std::cerr << "freeflow: " << error.what() << '\n';
    return 1;
  }
}
