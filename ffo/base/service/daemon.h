// How the router and the orchestrator start: their flags, their locks and their logs.
#pragma once

#include <csignal>
#include <functional>
#include <span>

#include "ffo/base/host/host_folder.h"
#include "ffo/base/host/settings.h"
#include "ffo/base/os/unique_fd.h"

namespace freeflow::admin {

struct Daemon {
  // Whoever started it in the background waits for this, and takes any output before it as a
  // failure.
  void SayReady() const;

  HostFolder folder = HostFolder::FromEnvironment();
  DaemonFiles files;
  Settings settings;
  Mode mode = Mode::kAdaptive;
  bool allow_realtime = true;
  bool background = false;
  bool is_service = false;  // of systemd
  // A router that replaces the one that runs. It gets the lock from that.
  bool takes_over = false;
  bool leaves_behind = false;
  os::UniqueFd lock;
};

// The whole of main(). Both daemons take the same flags. `serve` runs under the daemon's lock.
int RunDaemon(std::span<char*> arguments, DaemonFiles (HostFolder::*files)() const,
              const std::function<Result<>(Daemon&)>& serve);

// Before any thread starts, so that all inherit the mask. Returns the signals.
sigset_t BlockStopSignals();

}  // namespace freeflow::admin
