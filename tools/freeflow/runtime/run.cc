#include "tools/freeflow/runtime/run.h"

#include <linux/oom.h>
#include <sys/prctl.h>

#include <array>
#include <csignal>
#include <fstream>
#include <iostream>

#include "ffo/base/host/settings.h"
#include "ffo/base/names/names.h"
#include "ffo/base/os/system_failure.h"
#include "ffo/base/os/sysv_segment.h"
#include "tools/freeflow/container/confinement.h"
#include "tools/freeflow/host/daemons.h"
#include "tools/freeflow/host/environment.h"
#include "tools/freeflow/host/installation.h"
#include "tools/freeflow/host/process.h"
#include "tools/freeflow/runtime/supervisor.h"

namespace freeflow::cli {
namespace {

// An ordinary user cannot lower the router's score, but can raise its containers'.
bool MustGoBeforeRouter(const Enrolment& enrolment) {
  const pid_t router = os::PeerCredentials::Of(enrolment.descriptors()[0]).process;
  int score = 0;
  std::ifstream("/proc/" + std::to_string(router) + "/oom_score_adj") >> score;
  return score > admin::kOomScoreOfDaemons;
}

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

}  // namespace

Result<int> Run(RunOptions options) {
  records::Container requested;
  requested.set_name(options.name.value_or("c-" + RandomHex(8)));
  requested.set_tenant(options.tenant);
  requested.set_own_network(!options.ips.empty());
  const Installation installation = Installation::OfThisProgram();
  RETURN_IF_ERROR(ffo::CheckName("container", requested.name()));
  RETURN_IF_ERROR(ffo::CheckName("tenant", requested.tenant()));
  RETURN_IF_ERROR(CheckLibrary(installation.library));
  for (const std::string& library : options.preloads) {
    RETURN_IF_ERROR(CheckPreload(library));
  }
  for (const std::string& text : options.ips) {
    const Result<ffo::Prefix> address = ParseContainerAddress(text);
    if (!address) return address.error();
    *requested.add_addresses() = ffo::RecordOf(*address);
  }

  std::signal(SIGCHLD, SIG_DFL);  // if it were ignored, children's statuses would be lost
  const admin::HostFolder folder = admin::HostFolder::FromEnvironment();
  RETURN_IF_ERROR(EnsureDaemons(folder));
  Residence residence{std::make_unique<Enrolment>(folder, std::move(requested))};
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
