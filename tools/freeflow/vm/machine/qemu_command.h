// The user's command line for QEMU: what it may not have, and what the NIC adds to it.
#pragma once

#include <string>
#include <vector>

#include "core/types/result.h"

namespace freeflow::vm {

inline constexpr const char* kPortId = "freeflow-port";

struct QemuCommand {
  // Those that QEMU inherits.
  struct Descriptors {
    int ram;
    int port;
    int monitor;
    int tap;
  };

  static Result<QemuCommand> Read(std::vector<std::string> words);
  // `network` has options of the virtio-net device. QEMU starts paused, and pauses in place of a
  // reset or a shutdown.
  std::vector<std::string> Complete(const Descriptors& descriptors,
                                    const std::string& network) const;

  std::vector<std::string> words;
  std::string ram_size = "128M";  // QEMU's default
  // What the user has asked for.
  bool starts_paused = false;
  bool reboots = true;
  bool stays_after_shutdown = false;
};

}  // namespace freeflow::vm
