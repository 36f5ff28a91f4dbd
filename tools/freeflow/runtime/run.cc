#include "tools/freeflow/runtime/run.h"

#include <linux/oom.h>
#include <sys/prctl.h>

#include <array>
#include <csignal>
#include <fstream>
#include <iostream>

#include "ffo/base/names/names.h"
#include "ffo/base/os/packet_socket.h"
#include "ffo/base/os/system_failure.h"
#include "tools/freeflow/container/confinement.h"
#include "tools/freeflow/host/daemons.h"
#include "tools/freeflow/host/environment.h"
#include "tools/freeflow/host/installation.h"
#include "tools/freeflow/host/process.h"
#include "tools/freeflow/runtime/supervisor.h"
#include "tools/freeflow/vm/link/port.h"

namespace freeflow::cli {
namespace {

[[noreturn]] void BecomeCommand(std::vector<std::string>& command, const sigset_t& mask,
                                pid_t parent, bool is_confined) {
  // The container ends with its supervisor, even one that is killed.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(kRunFailed);
  if (const Result<> denied = is_confined ? DenyDeviceCommands() : Result<>(); !denied) {
    std::cerr << "freeflow: " << denied.error().message << '\n';
    _exit(kRunFailed);
  }
  sigprocmask(SIG_SETMASK, &mask, nullptr);
  ExecOrExit(command);
}

Result<int> RunCommand(std::vector<std::string>& command, Residence& residence) {
  sigset_t before;
  const os::UniqueFd signals = BlockSupervisedSignals(before);
  const pid_t self = getpid();
  const bool goes_before_router = MustGoBeforeRouter(*residence.enrolment);
  const pid_t child = signals ? fork() : -1;
  if (child < 0) return os::SystemFailure("cannot start " + command[0]);
  if (child == 0 && goes_before_router)
    std::ofstream("/proc/self/oom_score_adj") << OOM_SCORE_ADJ_MAX;
  if (child == 0) BecomeCommand(command, before, self, residence.enrolment->is_confined());
  return Supervise(child, signals.get(), residence);
}

// As a subreaper, this process gets the children of each one that it kills.
void EndDescendants() {
  const std::string list = "/proc/self/task/" + std::to_string(getpid()) + "/children";
  for (pid_t child = 0; std::ifstream(list) >> child;) {
    if (kill(child, SIGKILL) != 0) return;
    AwaitStatus(child);
  }
}

// The whole machine is the container, so the command needs no supervisor.
Result<int> RunInGuest(RunOptions& options, const std::filesystem::path& library) {
  if (!options.ips.empty() || options.name || options.tenant != RunOptions().tenant)
    return Failure{
        "in a virtual machine, the host chooses the address, the name and the tenant; leave out "
        "--ip, --name and --tenant, or set FREEFLOW_DIR for a router of the guest's own"};
  if (!os::Connect(std::filesystem::path(vm::kGuestFolder) / abi::kSocketName))
    return Failure{"this virtual machine's agent does not run; start `freeflow agent` as root"};
  SetContainerEnvironment(library, vm::kGuestFolder, options.preloads);
  ExecOrExit(options.command);
}

}  // namespace

Result<records::Container> DescribeContainer(const RunOptions& options) {
  records::Container requested;
  requested.set_name(options.name.value_or("c-" + RandomHex(8)));
  requested.set_tenant(options.tenant);
  requested.set_own_network(!options.ips.empty());
  RETURN_IF_ERROR(ffo::CheckName("container", requested.name()));
  RETURN_IF_ERROR(ffo::CheckName("tenant", requested.tenant()));
  for (const std::string& text : options.ips) {
    const Result<ffo::Prefix> address = ParseContainerAddress(text);
    if (!address) return address.error();
    *requested.add_addresses() = ffo::RecordOf(*address);
  }
  return requested;
}

Result<int> Run(RunOptions options) {
  Result<records::Container> requested = DescribeContainer(options);
  if (!requested) return requested.error();
  const Installation installation = Installation::OfThisProgram();
  RETURN_IF_ERROR(CheckLibrary(installation.library));
  for (const std::string& library : options.preloads) {
    RETURN_IF_ERROR(CheckPreload(library));
  }
  if (vm::IsGuest()) return RunInGuest(options, installation.library);

  std::signal(SIGCHLD, SIG_DFL);  // if it were ignored, children's statuses would be lost
  const admin::HostFolder folder = admin::HostFolder::FromEnvironment();
  RETURN_IF_ERROR(EnsureDaemons(folder));
  Residence residence{std::make_unique<Enrolment>(folder, std::move(*requested))};
  RETURN_IF_ERROR(residence.enrolment->Begin());
  residence.home = residence.enrolment->folder();
  if (!options.ips.empty()) residence.own_host.Enter(*residence.enrolment, residence.home);
  residence.segments.KeepIn(residence.home);
  SetContainerEnvironment(installation.library, residence.home, options.preloads);
  if (options.ends_descendants) prctl(PR_SET_CHILD_SUBREAPER, 1);
  Result<int> status = RunCommand(options.command, residence);
  if (options.ends_descendants) EndDescendants();
  return status;
}

}  // namespace freeflow::cli
