// The simulator's program, which `freeflow sim run` starts with a Request.
#include <fmt/format.h>
#include <sched.h>
#include <spawn.h>
#include <sys/wait.h>

#include <fstream>
#include <iostream>
#include <set>

#include "backends/sim/schemes/schemes.h"
#include "ffo/base/os/system_failure.h"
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

Result<> WriteSummary(const Path& folder, const Json& summary) {
  return TextFile::Write(folder / kSummaryName,
                         [&](TextFile& file) { file.Line("{}", Dump(summary)); });
}

std::string NameOf(size_t run) { return fmt::format("run-{}", run + 1); }

void RemoveResults(const Path& folder) {
  for (const char* name : {kSummaryName, kReportName}) unlink((folder / name).c_str());
  RemoveTables(folder);
}

// No result of an earlier run is left to be taken for this one's.
Result<> Prepare(const Path& folder) {
  std::error_code error;
  create_directories(folder, error);
  if (error) return os::SystemFailure("cannot make the folder " + folder.string(), error.value());
  if (access(folder.c_str(), W_OK) != 0)
    return os::SystemFailure("cannot write in " + folder.string());
  RemoveResults(folder);
  for (size_t run = 0; is_directory(symlink_status(folder / NameOf(run), error)); ++run) {
    RemoveResults(folder / NameOf(run));
    rmdir((folder / NameOf(run)).c_str());
  }
  return {};
}

Result<> RunOne(const Study& study, size_t run, const Path& folder, const Progress& progress) {
  const Result<Scenario> scenario = study.ScenarioOf(run);
  if (!scenario) return scenario.error();
  RETURN_IF_ERROR(Prepare(folder));
  const Result<Observations> ran = Run(*scenario, folder, progress);
  if (!ran) return ran.error();
  const Observations& seen = *ran;
  const std::vector<Completion> completions = CompletionsOf(*scenario, seen);
  RETURN_IF_ERROR(WriteTables(folder, *scenario, seen, completions));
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
Result<> WriteReport(const Path& out, std::string figures) {
  std::string plotter =
      std::filesystem::read_symlink("/proc/self/exe").parent_path() / "sim-report";
  std::string folder = absolute(out);
  const std::array<char*, 4> words = {plotter.data(), folder.data(),
                                      figures.empty() ? nullptr : figures.data(), nullptr};
  pid_t child = 0;
  int status = 0;
  const int error = posix_spawn(&child, words[0], nullptr, nullptr, words.data(), environ);
  if (error == 0 && waitpid(child, &status, 0) == child && status == 0) return {};
  return Failure{fmt::format(
      "the results are in {}, but without {}: {} {}. It needs python3-matplotlib; --no-report does "
      "without",
      out.string(), kReportName, plotter, error == 0 ? DescribeEnd(status) : "cannot be started")};
}

size_t Cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

Result<> Serve(const Request& request) {
  for (const std::string& plugin : request.plugins) {
    RETURN_IF_ERROR(congestion::LoadPlugin(plugin));
  }
  Files files;
  const Result<Study> study = Study::Read(request, files);
  if (!study) return study.error();
  // A fault in the last run shows before the first has taken its hours.
  for (size_t run = 0; run < study->runs(); ++run) {
    if (const Result<Scenario> scenario = study->ScenarioOf(run); !scenario)
      return scenario.error();
  }
  const Path out = request.out;
  RETURN_IF_ERROR(Prepare(out));
  const Job job = [&](size_t run, const Progress& progress) {
    return RunOne(*study, run, study->is_sweep() ? out / NameOf(run) : out, progress);
  };
  RETURN_IF_ERROR(RunJobs(study->runs(), request.jobs != 0 ? request.jobs : Cores(), job));
  const Json summary = study->is_sweep() ? SummarizeSweep(*study, out) : ReadSummary(out);
  if (study->is_sweep()) RETURN_IF_ERROR(WriteSummary(out, summary));
  Print(summary, request.as_json);
  if (!request.no_report) RETURN_IF_ERROR(WriteReport(out, request.figures));
  if (!request.as_json)
    std::cout << "Simulated, not run on hardware. See "
              << (out / (request.no_report ? kSummaryName : kReportName)).string() << '\n';
  return {};
}

}  // namespace
}  // namespace freeflow::sim

int main(int argc, char** argv) {
  using freeflow::Failure;
  try {
    const freeflow::Result<> served = argc == 2
                                          ? freeflow::sim::Serve(nlohmann::json::parse(argv[1]))
                                          : Failure{"start the simulator with `freeflow sim run`"};
    if (served) return 0;
    std::cerr << "freeflow: " << served.error().message << '\n';
    return 1;
  } catch (const std::exception& error) {  // from a library
    std::cerr << "freeflow: " << error.what() << '\n';
    return 1;
  }
}
