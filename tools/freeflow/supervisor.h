// Stays beside a container's command: passes signals on, keeps it registered, and moves it.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <filesystem>
#include <memory>

#include "tools/freeflow/enrolment.h"
#include "tools/freeflow/segment_opener.h"

namespace freeflow::cli {

struct Residence {
  ~Residence();

  std::unique_ptr<Enrolment> enrolment;
  // The folder that the command's environment names. After a move it is a link.
  std::filesystem::path home;
  bool was_restored = false;  // by CRIU, so this process has namespaces of its own
  SegmentSocket segments;
};

// Blocks the signals that Supervise() reads. Returns a signalfd, and the mask as it was.
os::UniqueFd BlockSupervisedSignals(sigset_t& before);

// Returns the command's exit status, wherever it ends.
os::Result<int> Supervise(pid_t command, int signals, Residence& residence);

}  // namespace freeflow::cli
