// Stays beside a container's command: passes signals on, keeps it registered, and moves it.
#pragma once

#include <sys/types.h>

#include <csignal>

#include "tools/freeflow/container/residence.h"

namespace freeflow::cli {

// Blocks the signals that Supervise() reads. Returns a signalfd, and the mask as it was.
os::UniqueFd BlockSupervisedSignals(sigset_t& before);

// Returns the command's exit status, wherever it ends.
Result<int> Supervise(pid_t command, int signals, Residence& residence);

// An ordinary user cannot lower the router's score, but can raise its containers'.
bool MustGoBeforeRouter(const Enrolment& enrolment);
// Passes a waiting signal on to the command. Returns the command's status if it has ended.
std::optional<int> AttendToSignals(pid_t command, int signals);

}  // namespace freeflow::cli
