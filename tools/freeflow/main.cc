// freeflow: the command line.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <span>
#include <string_view>

#include "ffo/base/host/settings.h"
#include "ffo/base/host/settings_flags.h"
#include "tools/freeflow/commands/doctor.h"
#include "tools/freeflow/commands/explain.h"
#include "tools/freeflow/commands/host_commands.h"
#include "tools/freeflow/commands/manual.h"
#include "tools/freeflow/commands/migration_commands.h"
#include "tools/freeflow/commands/policy_commands.h"
#include "tools/freeflow/commands/simulate.h"
#include "tools/freeflow/commands/status.h"
#include "tools/freeflow/commands/top.h"
#include "tools/freeflow/engines/cni.h"
#include "tools/freeflow/engines/commands.h"
#include "tools/freeflow/host/version.h"
#include "tools/freeflow/launch/launch.h"
#include "tools/freeflow/launch/member.h"
#include "tools/freeflow/migration/criu.h"
#include "tools/freeflow/runtime/adopt.h"
#include "tools/freeflow/runtime/run.h"
#include "tools/freeflow/vm/agent/agent.h"
#include "tools/freeflow/vm/machine/machine.h"

namespace freeflow::cli {
namespace {

constexpr int kUsageError = 2;

constexpr const char* kExamples = R"(Examples:
  freeflow run -- ibv_devinfo
  freeflow run --ip 10.0.0.1 -- ib_write_bw &
  freeflow run --ip 10.0.0.2 -- ib_write_bw 10.0.0.1
  freeflow launch -n 4 -- mpirun ./program
  freeflow apply -f policy.yaml
  freeflow status --json
  freeflow top
  freeflow migrate trainer --to node2
  freeflow sim run scenario.yaml --out results

FREEFLOW_DIR names the folder for this host's sockets, state and logs.)";

struct Options {
  RunOptions run;
  LaunchOptions launch;
  UpOptions up;
  DoctorOptions doctor;
  ExplainOptions explain;
  TopOptions top;
  MigrateOptions migrate;
  RestartOptions restart;
  sim::Request simulation;
  CertificateOptions certificates;
  std::string file = "-";
  std::string host;
  bool dry_run = false;
  bool as_json = false;
};

CLI::App* AddRun(CLI::App& app, RunOptions& options) {
  CLI::App* run =
      app.add_subcommand("run", "Run a command with a virtual NIC, and exit with its status");
  run->add_option("--tenant", options.tenant, "Containers reach only those of their own tenant")
      ->type_name("NAME")
      ->capture_default_str();
  run->add_option("--name", options.name,
                  "How the policy and `freeflow status` know it; with --ip, its host name")
      ->type_name("NAME");
  run->add_option(
         "--ip", options.ips,
         "Give the command its own network namespace, with this address; twice for IPv4 and IPv6")
      ->type_name("ADDR[/LEN]|auto")
      ->allow_extra_args(false);
  run->add_option("--preload", options.preloads,
                  "Preload this library too, such as librspreload.so")
      ->type_name("FILE")
      ->allow_extra_args(false)
      ->check(CLI::ExistingFile);
  run->prefix_command();
  run->footer(
      "The command comes last, after `--`. A router is started if none runs.\n\nExamples:\n"
      "  freeflow run -- ibv_rc_pingpong -g 1\n"
      "  freeflow run --tenant blue --name server --ip 10.1.0.1 -- ib_send_lat\n"
      "  freeflow run --tenant blue --ip auto -- ib_send_lat 10.1.0.1");
  return run;
}

CLI::App* AddMachineCommands(CLI::App& app, RunOptions& options, Commands& commands) {
  CLI::App* machine = app.add_subcommand(
      "vm", "Run QEMU with a virtual NIC for its guest, and exit with its status");
  machine->add_option("--tenant", options.tenant, "As for `run`")
      ->type_name("NAME")
      ->capture_default_str();
  machine->add_option("--name", options.name, "As for `run`")->type_name("NAME");
  machine->add_option("--ip", options.ips, "The guest's address; twice for IPv4 and IPv6")
      ->type_name("ADDR[/LEN]|auto")
      ->allow_extra_args(false)
      ->required();
  machine->prefix_command();
  machine->footer(
      "In the guest, root starts `freeflow agent`, and any user then has `freeflow run`.\n\n"
      "Example:\n  freeflow vm --ip 10.0.0.3 -- qemu-system-x86_64 -accel kvm -m 4G disk.qcow2");
  commands[app.add_subcommand("agent", "In a guest of `freeflow vm`, give all users its NIC")] =
      vm::RunAgent;
  return machine;
}

CLI::App* AddLaunch(CLI::App& app, LaunchOptions& options) {
  CLI::App* launch =
      app.add_subcommand("launch", "Run a job in several new containers, one rank in each");
  launch->add_option("-n,--count", options.count, "The number of containers")
      ->type_name("N")
      ->required()
      ->check(CLI::Range(1, kMaxRanks));
  launch->add_option("--tenant", options.tenant, "As for `run`")
      ->type_name("NAME")
      ->capture_default_str();
  launch->add_option("--name", options.name, "The containers are PREFIX-0, PREFIX-1 and so on")
      ->type_name("PREFIX");
  launch->add_flag("--once", options.once, "Run the command only in the first, as for mpirun");
  launch->prefix_command();
  launch->footer(
      "mpirun runs in the first container, with all as its hosts. Any other command runs in each,\n"
      "with RANK, WORLD_SIZE and MASTER_ADDR set.\n\nExamples:\n"
      "  freeflow launch -n 4 -- mpirun ./program\n  freeflow launch -n 2 -- torchrun train.py");
  return launch;
}

void AddHostCommands(CLI::App& app, Options& options, Commands& commands) {
  CLI::App* up = app.add_subcommand(
      "up", "Start this host's router and orchestrator, or change the router's mode");
  admin::AddSettingsFlags(*up, options.up.settings);
  up->add_option("--mode", options.up.mode,
                 "adaptive (the default) spins while that pays, fastpath always, lowcpu never")
      ->check(CLI::IsMember(
          std::vector<std::string>(admin::kModeNames.begin(), admin::kModeNames.end())));
  up->add_flag("--no-realtime", options.up.no_realtime, "Never let the router use SCHED_FIFO");
  up->footer(
      "Examples:\n  freeflow up --mode lowcpu\n  freeflow up --nic rxe:rxe0\n"
      "  freeflow up --nic mlx5:mlx5_0 --store etcd://192.0.2.1,192.0.2.2,192.0.2.3 --token-file "
      "token");
  commands[up] = [&] { return Up(options.up); };
  commands[app.add_subcommand(
      "down", "Stop this host's daemons and remove what they made, except a policy")] = Down;

  CLI::App* forget =
      app.add_subcommand("forget", "Free the addresses of a host that has gone for good");
  forget->add_option("host", options.host, "Its name in `freeflow status`")
      ->type_name("NAME")
      ->required();
  commands[forget] = [&] { return Forget(options.host); };

  CLI::App* certificates = app.add_subcommand(
      "etcd-certs", "Write the certificates with which etcd admits the hosts that have the token");
  certificates->add_option("--token-file", options.certificates.token_file, "The cluster's secret")
      ->type_name("FILE")
      ->required();
  certificates->add_option("--out", options.certificates.folder, "Where the files go")
      ->type_name("DIR")
      ->required();
  certificates
      ->add_option("members", options.certificates.hosts, "The address or DNS name of each member")
      ->type_name("HOST")
      ->required();
  certificates->footer(
      "Example:\n  freeflow etcd-certs --token-file token --out certs 192.0.2.1 192.0.2.2 "
      "192.0.2.3");
  commands[certificates] = [&] { return WriteEtcdCertificates(options.certificates); };
}

CLI::App* AddReporting(CLI::App& app, Options& options, const std::string& name,
                       const std::string& what) {
  CLI::App* command = app.add_subcommand(name, what);
  command->add_flag("--json", options.as_json, "Print JSON");
  return command;
}

void AddPolicyCommands(CLI::App& app, Options& options, Commands& commands) {
  CLI::App* apply =
      AddReporting(app, options, "apply", "Make the policy what a file says: all of it or none");
  apply->add_option("-f,--file", options.file, "YAML or JSON; - for the standard input")
      ->type_name("FILE")
      ->required();
  apply->add_flag("--dry-run", options.dry_run, "Check the file and show what would change");
  apply->footer(R"(Example of a file:
  tenants:
    - name: blue
      subnet: 10.1.0.0/16
      quota: {qps: 1024, memory: 8GiB}
      rules:
        - {action: allow, from: 10.1.1.0/24, to: 10.1.2.0/24})");
  commands[apply] = [&] { return Apply(options.file, options.dry_run, options.as_json); };

  CLI::App* backup =
      AddReporting(app, options, "export", "Write the policy as a file that `apply` accepts")
          ->alias("backup");
  backup->add_option("-o,--out", options.file, "Where it goes, in place of the standard output")
      ->type_name("FILE");
  commands[backup] = [&] { return Export(options.file, options.as_json); };

  commands[app.add_subcommand("compile-policy", "For Kubernetes' node agent alone")->group("")] =
      CompilePolicy;

  CLI::App* explain = AddReporting(app, options, "explain", "Say which rule decides a connection");
  explain
      ->add_option("from,--from", options.explain.from, "An address, or a running container's name")
      ->required();
  explain->add_option("to,--to", options.explain.to, "The same")->required();
  explain
      ->add_option("--tenant", options.explain.tenant,
                   "Needed if several have that address or name")
      ->type_name("NAME");
  explain->add_flag("--datagram", options.explain.datagram,
                    "Judge a datagram in place of a connection");
  explain->add_option("--port", options.explain.port, "Judge an RDMA-CM connection to that port")
      ->type_name("PORT")
      ->check(CLI::Range(1, UINT16_MAX));
  explain->footer(
      "Examples:\n  freeflow explain --tenant blue 10.1.1.5 10.1.2.7\n  freeflow explain trainer "
      "server --port 7471");
  commands[explain] = [&] { return Explain(options.explain, options.as_json); };
}

void AddMigrationCommands(CLI::App& app, Options& options, Commands& commands) {
  CLI::App* migrate = AddReporting(
      app, options, "migrate", "Migrate a running container to another host, with its connections");
  migrate->add_option("name", options.migrate.name, "The container")->type_name("NAME")->required();
  migrate->add_option("--to", options.migrate.to, "A name or address in `freeflow status`")
      ->type_name("HOST")
      ->required();
  migrate->add_option("--tenant", options.migrate.tenant, "Needed if several have that name")
      ->type_name("NAME");
  migrate->add_flag("--criu", options.migrate.criu, "Use CRIU even if the hosts share a machine");
  migrate->footer("Example:\n  freeflow migrate trainer --to node2");
  commands[migrate] = [&] { return Migrate(options.migrate, options.as_json); };

  CLI::App* restart = AddReporting(app, options, "restart",
                                   "Replace this host's router under its running programs");
  restart->add_option("--nic", options.restart.changes.nic, "As for `up`; by default the same")
      ->type_name("NIC");
  admin::AddShardFlags(*restart, options.restart.changes);
  restart->add_flag("--force", options.restart.force,
                    "Go ahead without the containers that cannot come, whose devices fail");
  restart->footer("Examples:\n  freeflow restart\n  freeflow restart --nic rxe:rxe0");
  commands[restart] = [&] { return Restart(options.restart, options.as_json); };

  commands[app.add_subcommand("adopt", "For the router alone")->group("")] = Adopt;
}

void AddReportCommands(CLI::App& app, Options& options, Commands& commands) {
  commands[AddReporting(app, options, "status", "Show the cluster's hosts and containers")] = [&] {
    return Status(options.as_json);
  };
  commands[AddReporting(app, options, "connections",
                        "Show each connected QP, with its virtual and physical ends")] = [&] {
    return Connections(options.as_json);
  };
  CLI::App* top = AddReporting(app, options, "top", "Show live rates, the busiest container first");
  top->add_option("-i,--interval", options.top.interval_seconds, "The time between two samples")
      ->type_name("SECONDS")
      ->capture_default_str()
      ->check([](const std::string& text) {
        const double seconds = std::strtod(text.c_str(), nullptr);
        return seconds >= 0.05 && seconds <= 3600 ? "" : "give 0.05 to 3600 seconds";
      });
  top->add_option("-n,--count", options.top.count,
                  "Stop after so many; by default never on a terminal, and otherwise after 1")
      ->type_name("N")
      ->check(CLI::Range(1, INT32_MAX));
  top->add_option("--tenant", options.top.tenant, "Show only its containers")->type_name("NAME");
  top->footer("Examples:\n  freeflow top\n  freeflow top --json --interval 0.5 --count 10");
  commands[top] = [&] { return Top(options.top, options.as_json); };
  CLI::App* doctor =
      AddReporting(app, options, "doctor", "Say what is wrong with this host, and how to fix it");
  CLI::Option* nic = doctor
                         ->add_option("--nic", options.doctor.nic,
                                      "Also test and measure this NIC, and write a report")
                         ->type_name("NIC");
  doctor->add_option("--report", options.doctor.report, "Where the report goes")
      ->type_name("FILE")
      ->capture_default_str()
      ->needs(nic);
  doctor
      ->add_option("--image", options.doctor.image,
                   "Also check an image, given as the folder of its root file system")
      ->type_name("DIR");
  doctor->footer(
      "Examples:\n  freeflow doctor --nic mlx5:mlx5_0\n  freeflow doctor --image \"$(podman image "
      "mount IMAGE)\"");
  commands[doctor] = [&] { return Doctor(options.doctor, options.as_json); };
}

void AddSimCommands(CLI::App& app, sim::Request& request, Commands& commands) {
  CLI::App* run = app.add_subcommand("sim", "Run the router's core on a simulated RoCE fabric")
                      ->require_subcommand(1)
                      ->add_subcommand("run", "Run a scenario, and write its results and a report");
  run->add_option("scenario", request.scenario, "YAML or JSON, or the name of a study")
      ->type_name("FILE");
  run->add_option("--out", request.out, "Where the results go")->type_name("DIR")->required();
  run->add_option("--topology", request.topology, "A topology in the format of HPCC and ConWeave")
      ->type_name("FILE");
  run->add_option("--flows", request.flows, "Flows in their format")->type_name("FILE");
  run->add_option("--policy", request.policy, "As for `freeflow apply`")->type_name("FILE");
  run->add_option("--set", request.settings, "Change a value of the scenario")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
  run->add_option("--sweep", request.sweeps, "Run once for each value")
      ->type_name("KEY=A,B,...")
      ->allow_extra_args(false);
  run->add_option("-j,--jobs", request.jobs, "Runs at once; by default one on each core")
      ->type_name("N")
      ->check(CLI::Range(1, 1024));
  run->add_option("--plugin", request.plugins, "Load a congestion control scheme")
      ->type_name("FILE")
      ->allow_extra_args(false);
  CLI::Option* no_report = run->add_flag("--no-report", request.no_report, "Leave out report.html");
  run->add_option("--figures", request.figures, "Also save each plot as a file")
      ->check(CLI::IsMember({"pdf", "svg"}))
      ->excludes(no_report);
  run->add_flag("--json", request.as_json, "Print summary.json");
  run->footer(R"(Examples:
  freeflow sim run unequal-tenants --out results
  freeflow sim run scenario.yaml --out results --sweep seed=1..8
  freeflow sim run --topology fat.txt --flows flow.txt --out results --set fabric.preset=hpcc

Example of a scenario:
  duration: 5ms
  topology: {kind: leaf-spine, leaves: 4, spines: 4}
  workloads:
    - {kind: long, tenant: blue, from: 0-3, to: 4-7, flows: 8}
    - {kind: incast, tenant: red, from: all, to: 4, bytes: 1MiB, start: 1ms})");
  commands[run] = [&] { return Simulate(request); };
}

int Finish(const Result<int>& result, int failure_status) {
  if (result) return *result;
  std::cerr << "freeflow: " << result.error().message << '\n';
  return failure_status;
}

// `start` is such as Run().
int RunWith(const CLI::App& subcommand, auto start, auto options, std::span<char*> after_dashes) {
  const std::string help = "see `freeflow " + subcommand.get_name() + " --help`";
  options.command = subcommand.remaining();
  if (!options.command.empty() && options.command[0].starts_with('-'))
    return Finish(Failure{"unknown option " + options.command[0] + "; " + help}, kRunFailed);
  // If the command began earlier, the dashes are its own.
  const size_t skip = options.command.empty() && !after_dashes.empty() ? 1 : 0;
  options.command.insert(options.command.end(), after_dashes.begin() + static_cast<ptrdiff_t>(skip),
                         after_dashes.end());
  if (options.command.empty()) return Finish(Failure{"no command; " + help}, kRunFailed);
  return Finish(start(std::move(options)), kRunFailed);
}

int Main(std::span<char*> arguments) {
  if (const std::optional<int> status = RunAsCriuHook()) return *status;
  if (const std::optional<Result<int>> status = RunAsMember(arguments))
    return Finish(*status, kRunFailed);
  if (arguments.size() == 1 && std::getenv("CNI_COMMAND") != nullptr) return RunAsCniPlugin();
  CLI::App app("FreeFlow: virtual RDMA networking for containers.", "freeflow");
  app.require_subcommand(0, 1);
  app.set_version_flag("--version", kVersion);
  Options options;
  Commands commands;
  CLI::App* run = AddRun(app, options.run);
  CLI::App* launch = AddLaunch(app, options.launch);
  CLI::App* machine = AddMachineCommands(app, options.run, commands);
  AddHostCommands(app, options, commands);
  AddPolicyCommands(app, options, commands);
  AddMigrationCommands(app, options, commands);
  AddReportCommands(app, options, commands);
  AddSimCommands(app, options.simulation, commands);
  AddEngineCommands(app, commands);
  app.footer(kExamples);
  commands[app.add_subcommand("manual", "Print the manual page")->group("")] = [&] {
    std::cout << ManualOf(app);
    return 0;
  };
  // The shell's words are not for the parser.
  if (arguments.size() > 1 && std::string_view(arguments[1]) == "complete") {
    for (const std::string& word : Completions(app, arguments.subspan(2)))
      std::cout << word << '\n';
    return 0;
  }

  // The parser never sees what follows `--`, so the command gets its words exactly as typed.
  const auto own =
      static_cast<size_t>(std::ranges::find(arguments, std::string_view("--")) - arguments.begin());
  try {
    app.parse(static_cast<int>(own), arguments.data());
  } catch (const CLI::ParseError& error) {
    if (app.exit(error) == 0) return 0;
    return run->parsed() || launch->parsed() || machine->parsed() ? kRunFailed : kUsageError;
  }

  if (run->parsed()) return RunWith(*run, Run, std::move(options.run), arguments.subspan(own));
  if (machine->parsed())
    return RunWith(*machine, vm::RunMachine, std::move(options.run), arguments.subspan(own));
  if (launch->parsed())
    return RunWith(*launch, Launch, std::move(options.launch), arguments.subspan(own));
  for (const auto& [command, carry_out] : commands) {
    if (command->parsed()) return Finish(carry_out(), 1);
  }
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
