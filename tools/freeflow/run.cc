#include "tools/freeflow/run.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <iostream>

#include "ffo/names.h"
#include "tools/freeflow/daemons.h"
#include "tools/freeflow/enrolment.h"
#include "tools/freeflow/environment.h"
#include "tools/freeflow/installation.h"

namespace freeflow::cli {
namespace {

constexpr int kCannotExecute = 126;
constexpr int kNotFound = 127;

[[noreturn]] void BecomeCommand(std::vector<std::string>& command, const sigset_t& mask,
                                pid_t parent) {
  // The container ends with its supervisor, even one that is killed.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(kRunFailed);
  sigprocmask(SIG_SETMASK, &mask, nullptr);
  Exec(command);
  const int error = errno;
  std::cerr << "freeflow: " << os::SystemFailure("cannot run " + command[0], error).message << '\n';
  _exit(error == ENOENT ? kNotFound : kCannotExecute);
}

// Passes signals on, and keeps the container registered, until the command ends.
int Supervise(pid_t child, int signals, Enrolment& enrolment) {
  for (;;) {
    const auto [router, addresses] = enrolment.descriptors();
    std::array<pollfd, 3> watched = {
        {{signals, POLLIN, 0}, {router, POLLIN, 0}, {addresses, POLLIN, 0}}};
    poll(watched.data(), watched.size(), enrolment.RetryIntervalMs());

    signalfd_siginfo signal{};
    if (read(signals, &signal, sizeof signal) == sizeof signal && signal.ssi_signo != SIGCHLD &&
        signal.ssi_code != SI_KERNEL) {  // the terminal signals the command itself
      kill(child, static_cast<int>(signal.ssi_signo));
    }
    int status = 0;
    if (waitpid(child, &status, WNOHANG) == child) {
      return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    }
    enrolment.Tend();
  }
}

os::Result<int> RunCommand(std::vector<std::string>& command, Enrolment& enrolment) {
  sigset_t handled;
  sigset_t before;
  sigemptyset(&handled);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM}) {
    sigaddset(&handled, signal);
  }
  sigprocmask(SIG_BLOCK, &handled, &before);
  const os::UniqueFd signals(signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK));
  const pid_t self = getpid();
  const pid_t child = signals ? fork() : -1;
  if (child < 0) return os::SystemFailure("cannot start " + command[0]);
  if (child == 0) BecomeCommand(command, before, self);
  return Supervise(child, signals.get(), enrolment);
}

}  // namespace

os::Result<int> Run(RunOptions options) {
  records::Container wish;
  wish.set_name(options.name.value_or("c-" + RandomHex(8)));
  wish.set_tenant(options.tenant);
  wish.set_own_network(!options.ips.empty());
  const Installation installation = Installation::OfThisProgram();
  if (auto failure = ffo::CheckName("container", wish.name())) return *failure;
  if (auto failure = ffo::CheckName("tenant", wish.tenant())) return *failure;
  if (auto failure = CheckLibrary(installation.library)) return *failure;
  for (const std::string& library : options.preloads) {
    if (auto failure = CheckPreload(library)) return *failure;
  }
  for (const std::string& text : options.ips) {
    const os::Result<ffo::Prefix> address = ParseContainerAddress(text);
    if (!address) return address.failure();
    *wish.add_addresses() = ffo::RecordOf(*address);
  }

  std::signal(SIGCHLD, SIG_DFL);  // if it were ignored, children's statuses would be lost
  const admin::HostFolder folder = admin::HostFolder::FromEnvironment();
  if (auto failure = EnsureDaemons(folder)) return *failure;
  Enrolment enrolment(folder, std::move(wish));
  if (auto failure = enrolment.Begin()) return *failure;
  SetContainerEnvironment(installation.library, enrolment.folder(), options.preloads);
  return RunCommand(options.command, enrolment);
}

}  // namespace freeflow::cli
