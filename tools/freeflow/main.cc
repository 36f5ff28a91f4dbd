// freeflow: the command line.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <span>
#include <string_view>

#include "ffr/admin/protocol.h"
#include "ffr/admin/settings_flags.h"
#include "tools/freeflow/doctor.h"
#include "tools/freeflow/router_control.h"
#include "tools/freeflow/run.h"
#include "tools/freeflow/status.h"

namespace freeflow::cli {
namespace {

constexpr int kUsageError = 2;

constexpr const char* kExamples = R"(Examples:
  freeflow run -- ibv_devinfo
  freeflow run --ip 10.0.0.1 -- ib_write_bw &
  freeflow run --ip 10.0.0.2 -- ib_write_bw 10.0.0.1
  freeflow status --json

FREEFLOW_DIR names the folder for this host's sockets and log.)";

CLI::App* AddRun(CLI::App& app, RunOptions& options) {
  CLI::App* run =
      app.add_subcommand("run", "Run a command with a virtual NIC, and exit with its status");
  run->add_option("--tenant", options.tenant, "Containers reach only those of their own tenant")
      ->type_name("NAME")
      ->capture_default_str();
  run->add_option("--name", options.name, "Shown by `freeflow status`")->type_name("NAME");
  run->add_option("--ip", options.ip,
                  "Give the command its own network namespace, with this address")
      ->type_name("ADDR[/LEN]");
  run->prefix_command();
  run->footer(
      "The command comes last, after `--`. A router is started if none runs.\n\nExamples:\n"
      "  freeflow run -- ibv_rc_pingpong -g 1\n"
      "  freeflow run --tenant blue --name server --ip 10.1.0.1 -- ib_send_lat");
  return run;
}

CLI::App* AddUp(CLI::App& app, UpOptions& options) {
  CLI::App* up = app.add_subcommand("up", "Start this host's router, or change its mode");
  admin::AddSettingsFlags(*up, options.settings);
  up->add_option("--mode", options.mode,
                 "adaptive (the default) spins while that pays, fastpath always, lowcpu never")
      ->check(CLI::IsMember(
          std::vector<std::string>(admin::kModeNames.begin(), admin::kModeNames.end())));
  up->add_flag("--no-realtime", options.no_realtime, "Never let the router use SCHED_FIFO");
  up->footer(
      "Examples:\n  freeflow up --mode lowcpu\n  freeflow up --nic rxe:rxe0\n"
      "  freeflow up --nic mlx5:mlx5_0 --advertise 192.0.2.1 --peer 192.0.2.2 --token-file token");
  return up;
}

CLI::App* AddDoctor(CLI::App& app, DoctorOptions& options) {
  CLI::App* doctor =
      app.add_subcommand("doctor", "Say what is wrong with this host, and how to fix it");
  CLI::Option* nic =
      doctor->add_option("--nic", options.nic, "Also test and measure this NIC, and write a report")
          ->type_name("NIC");
  doctor->add_option("--report", options.report, "Where the report goes")
      ->type_name("FILE")
      ->capture_default_str()
      ->needs(nic);
  doctor->footer("Example:\n  freeflow doctor --nic mlx5:mlx5_0");
  return doctor;
}

int Finish(const os::Result<int>& result, int failure_status) {
  if (result) return *result;
  std::cerr << "freeflow: " << result.failure().message << '\n';
  return failure_status;
}

int RunWith(RunOptions options, const std::vector<std::string>& unparsed,
            std::span<char*> after_dashes) {
  if (!unparsed.empty() && unparsed[0].starts_with('-')) {
    return Finish(os::Failure{"unknown option " + unparsed[0] + "; see `freeflow run --help`"},
                  kRunFailed);
  }
  options.command = unparsed;
  // If the command began earlier, the dashes are its own.
  const size_t skip = unparsed.empty() && !after_dashes.empty() ? 1 : 0;
  options.command.insert(options.command.end(), after_dashes.begin() + static_cast<ptrdiff_t>(skip),
                         after_dashes.end());
  if (options.command.empty()) {
    return Finish(os::Failure{"no command; try `freeflow run -- ibv_devinfo`"}, kRunFailed);
  }
  return Finish(Run(std::move(options)), kRunFailed);
}

int Main(std::span<char*> arguments) {
  CLI::App app("FreeFlow: virtual RDMA networking for containers.", "freeflow");
  app.footer(kExamples)->require_subcommand(0, 1);
  RunOptions run_options;
  UpOptions up_options;
  bool as_json = false;
  CLI::App* run = AddRun(app, run_options);
  CLI::App* up = AddUp(app, up_options);
  CLI::App* down = app.add_subcommand("down", "Stop this host's router and remove what it made");
  CLI::App* status = app.add_subcommand("status", "Show hosts and containers");
  DoctorOptions doctor_options;
  CLI::App* doctor = AddDoctor(app, doctor_options);
  for (CLI::App* command : {status, doctor}) command->add_flag("--json", as_json, "Print JSON");

  // The parser never sees what follows `--`, so the command gets its words exactly as typed.
  const auto own =
      static_cast<size_t>(std::ranges::find(arguments, std::string_view("--")) - arguments.begin());
  try {
    app.parse(static_cast<int>(own), arguments.data());
  } catch (const CLI::ParseError& error) {
    if (app.exit(error) == 0) return 0;
    return run->parsed() ? kRunFailed : kUsageError;
  }

  if (run->parsed())
    return RunWith(std::move(run_options), run->remaining(), arguments.subspan(own));
  if (up->parsed()) return Finish(Up(up_options), 1);
  if (down->parsed()) return Finish(Down(), 1);
  if (status->parsed()) return Finish(Status(as_json), 1);
  if (doctor->parsed()) return Finish(Doctor(doctor_options, as_json), 1);
  std::cerr << app.help();
  return kUsageError;
}

}  // namespace
}  // namespace freeflow::cli

int main(int argc, char** argv) {
  try {
    return freeflow::cli::Main({argv, static_cast<size_t>(argc)});
  } catch (const std::exception& error) {  // from a library
    std::cerr << "freeflow: " << error.what() << '\n';
    return 1;
  }
}
