#include "tools/freeflow/run.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <iostream>
#include <random>

#include "ffr/admin/protocol.h"
#include "tools/freeflow/environment.h"
#include "tools/freeflow/installation.h"
#include "tools/freeflow/router_control.h"
#include "tools/freeflow/tenant_network.h"

namespace freeflow::cli {
namespace {

constexpr int kRejoinIntervalMs = 100;
constexpr int kCannotExecute = 126;
constexpr int kNotFound = 127;

std::string RandomHex(size_t digits) {
  std::random_device random;
  std::string text;
  while (text.size() < digits) text += fmt::format("{:08x}", random());
  return text.substr(0, digits);
}

// A container's standing with the router: it exists while `client` is connected.
struct Membership {
  admin::HostFolder folder;
  nlohmann::json request;
  TenantNetwork network;
  std::optional<admin::Client> client;

  os::MaybeFailure Join(admin::Client candidate) {
    for (;;) {
      std::vector<int> offered;
      for (const os::UniqueFd& fd : network) offered.push_back(fd.get());
      os::Result<admin::Client::Reply> reply = candidate.Call(request, offered);
      if (!reply) return reply.failure();
      if (!reply->fields.contains("needs_network")) {
        network = std::move(reply->descriptors);
        client = std::move(candidate);
        return std::nullopt;
      }
      os::Result<TenantNetwork> made = CreateTenantNetwork();
      if (!made) return made.failure();
      network = std::move(*made);
    }
  }

  // Devices that were open have failed with the old router. New ones will work.
  void TryToRejoin() {
    if (os::Result<admin::Client> candidate = admin::Client::Connect(folder))
      Join(std::move(*candidate));
  }
};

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
int Supervise(pid_t child, int signals, Membership& membership) {
  for (;;) {
    std::array<pollfd, 2> watched = {
        {{signals, POLLIN, 0},
         {membership.client ? membership.client->descriptor() : -1, POLLIN, 0}}};
    poll(watched.data(), watched.size(), membership.client ? -1 : kRejoinIntervalMs);
    if (watched[1].revents != 0) membership.client.reset();

    signalfd_siginfo signal{};
    if (read(signals, &signal, sizeof signal) == sizeof signal && signal.ssi_signo != SIGCHLD &&
        signal.ssi_code != SI_KERNEL) {  // the terminal signals the command itself
      kill(child, static_cast<int>(signal.ssi_signo));
    }
    int status = 0;
    if (waitpid(child, &status, WNOHANG) == child) {
      return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    }
    if (!membership.client) membership.TryToRejoin();
  }
}

os::Result<int> RunCommand(std::vector<std::string>& command, Membership& membership) {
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
  return Supervise(child, signals.get(), membership);
}

}  // namespace

os::Result<int> Run(RunOptions options) {
  const std::string id = RandomHex(admin::kContainerIdLength);
  const std::string name = options.name.value_or("c-" + RandomHex(8));
  const Installation installation = Installation::OfThisProgram();
  if (auto failure = admin::CheckName("container", name)) return *failure;
  if (auto failure = admin::CheckName("tenant", options.tenant)) return *failure;
  if (auto failure = CheckLibrary(installation.library)) return *failure;
  const os::Result<InterfaceAddress> address =
      options.ip ? ParseContainerAddress(*options.ip) : HostAddress();
  if (!address) return address.failure();

  std::signal(SIGCHLD, SIG_DFL);  // if it were ignored, children's statuses would be lost
  Membership membership{admin::HostFolder::FromEnvironment(),
                        {{"op", "join"},
                         {"id", id},
                         {"name", name},
                         {"tenant", options.tenant},
                         {"address", admin::FormatIpv4(address->address)},
                         {"interface", address->interface},
                         {"own_network", options.ip.has_value()}}};
  os::Result<admin::Client> client = EnsureRouter(membership.folder);
  if (!client) return client.failure();
  if (auto failure = membership.Join(std::move(*client))) return *failure;
  if (options.ip) {
    if (auto failure = EnterTenantNetwork(membership.network, *address)) return *failure;
  }
  SetContainerEnvironment(installation.library, membership.folder.containers() / id);
  return RunCommand(options.command, membership);
}

}  // namespace freeflow::cli
