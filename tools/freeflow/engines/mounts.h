// Mounts what a container needs into it, between the runtime's own mounts and its change of root:
//
//   /dev/freeflow/libffl.so   the library
//   /dev/freeflow/nic         the container's folder: its socket and its sysfs tree
//   /dev/freeflow/segments    a socket at which the library asks for SysV segments
//   /etc/ld.so.preload        the library, and then whatever the image has there
//   /sys/class, boot_id       as in own_classes.h, and a link at /dev/infiniband
//
// All are read-only. The dynamic loader reads that file whatever a program's environment is. If
// /dev is a volume, which may be read-only or the host's own, /.freeflow replaces /dev/freeflow.
#pragma once

#include <sys/types.h>

#include <filesystem>

#include "tools/freeflow/engines/image.h"

namespace freeflow::cli {

struct MountRequest {
  pid_t process;  // of the container
  std::filesystem::path root;
  std::filesystem::path folder;
  bool dev_is_a_volume;
  bool kernel_has_volumes;  // at /sys or /proc, from where a mount could spread to the host
};

// It does nothing to a container that has all this, or whose programs could not load the library.
// Otherwise `segments` gets the listener of that socket.
Result<Image::Survey> MountNic(const MountRequest& mount_request, os::UniqueFd& segments);

}  // namespace freeflow::cli
