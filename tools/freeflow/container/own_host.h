// Makes a container with `--ip` look like a host of its own: its name, its neighbours' names, its
// boot ID, and its network interfaces and RDMA devices in sysfs.
#pragma once

#include <filesystem>
#include <optional>

#include "tools/freeflow/container/enrolment.h"
#include "tools/freeflow/mounts/own_classes.h"

namespace freeflow::cli {

class OwnHost {
 public:
  // This process, which is in the container's network, moves to new UTS and mount namespaces. CRIU
  // runs there too, and so has none to dump. `home` is the folder that the programs name.
  //
  // A container has its NIC without any of this, so what the kernel refuses is only a warning.
  void Enter(const Enrolment& enrolment, const std::filesystem::path& home);
  // The container has migrated to another host on this machine.
  void Follow(const Enrolment& enrolment) const;

 private:
  Result<> Mount(const Enrolment& enrolment, const std::filesystem::path& home);

  std::optional<OwnClasses> classes_;
};

}  // namespace freeflow::cli
