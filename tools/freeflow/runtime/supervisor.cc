#include "tools/freeflow/runtime/supervisor.h"

#include <poll.h>
#include <sys/signalfd.h>

#include <fstream>

#include "ffo/base/host/settings.h"
#include "ffo/base/os/sysv_segment.h"
#include "tools/freeflow/host/process.h"
#include "tools/freeflow/migration/far_streams.h"
#include "tools/freeflow/migration/source.h"

namespace freeflow::cli {

os::UniqueFd BlockSupervisedSignals(sigset_t& before) {
  sigset_t handled;
  sigemptyset(&handled);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM}) {
    sigaddset(&handled, signal);
  }
  sigprocmask(SIG_BLOCK, &handled, &before);
  return os::UniqueFd(signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK));
}

bool MustGoBeforeRouter(const Enrolment& enrolment) {
  const pid_t router = os::PeerCredentials::Of(enrolment.descriptors()[0]).process;
  int score = 0;
  std::ifstream("/proc/" + std::to_string(router) + "/oom_score_adj") >> score;
  return score > admin::kOomScoreOfDaemons;
}

std::optional<int> AttendToSignals(pid_t command, int signals) {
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
  return std::nullopt;
}

Result<int> Supervise(pid_t command, int signals, Residence& residence) {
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
    if (const std::optional<int> status = AttendToSignals(command, signals)) return *status;
    const std::optional<admin::Migrate> order = residence.enrolment->Tend();
    if (!order) continue;
    if (std::optional<Tunnel> tunnel = MigrateAway(residence, command, *order))
      return FollowCommand(*tunnel, signals);
  }
}

}  // namespace freeflow::cli
