#include "tools/freeflow/supervisor.h"

#include <poll.h>
#include <sys/signalfd.h>

#include "tools/freeflow/emigration.h"
#include "tools/freeflow/far_streams.h"
#include "tools/freeflow/process.h"

namespace freeflow::cli {

Residence::~Residence() {
  std::error_code ignored;
  if (std::filesystem::is_symlink(home, ignored)) std::filesystem::remove(home, ignored);
}

os::UniqueFd BlockSupervisedSignals(sigset_t& before) {
  sigset_t handled;
  sigemptyset(&handled);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM}) {
    sigaddset(&handled, signal);
  }
  sigprocmask(SIG_BLOCK, &handled, &before);
  return os::UniqueFd(signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK));
}

os::Result<int> Supervise(pid_t command, int signals, Residence& residence) {
  for (;;) {
    const auto [router, addresses] = residence.enrolment->descriptors();
    // A router that is starting removes the old folders, and must find them empty.
    if (router >= 0) residence.segments.KeepIn(residence.enrolment->folder());
    std::array<pollfd, 4> watched = {{{residence.segments.descriptor(), POLLIN, 0},
                                      {signals, POLLIN, 0},
                                      {router, POLLIN, 0},
                                      {addresses, POLLIN, 0}}};
    poll(watched.data(), watched.size(), residence.enrolment->RetryIntervalMs());
    if (watched[0].revents != 0) AnswerSegmentRequest(watched[0].fd);

    signalfd_siginfo signal{};
    if (read(signals, &signal, sizeof signal) == sizeof signal && signal.ssi_signo != SIGCHLD &&
        signal.ssi_code != SI_KERNEL) {  // the terminal signals the command itself
      kill(command, static_cast<int>(signal.ssi_signo));
    }
    // The first process of a namespace gets the orphans too.
    int status = 0;
    for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended == command) return StatusOf(status);
    }
    const nlohmann::json event = residence.enrolment->Tend();
    if (event.is_null() || event["event"] != "migrate") continue;
    if (std::optional<Tunnel> tunnel = Emigrate(residence, command, event))
      return FollowCommand(*tunnel, signals);
  }
}

}  // namespace freeflow::cli
