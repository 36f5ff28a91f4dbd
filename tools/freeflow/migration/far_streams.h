// Keeps a `freeflow run` joined to a command that has gone to another machine: its standard
// streams, signals and exit status pass through the tunnel.
#pragma once

#include <sys/types.h>

#include <array>
#include <filesystem>

#include "tools/freeflow/migration/tunnel.h"

namespace freeflow::cli {

// Where the command was started. `signals` is a signalfd. Returns the command's status.
Result<int> FollowCommand(Tunnel& tunnel, int signals);

// Where it is now. `streams` lead to its standard input, output and errors. If the tunnel breaks,
// the command goes on, and its output is appended to `log`.
void RelayCommand(Tunnel& tunnel, pid_t supervisor, std::array<os::UniqueFd, 3> streams,
                  const std::filesystem::path& log);

}  // namespace freeflow::cli
