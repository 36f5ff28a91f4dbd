#include "backends/verbs/device/sealed_device.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>

#include <thread>

#include "backends/verbs/device/attributes.h"
#include "backends/verbs/device/owned.h"

namespace freeflow::verbs {

// A descriptor remembers the mount that it was opened through, and the kernel's may_open_dev()
// asks that mount. This one is a copy, which ends with its thread and so can never be changed back.
ibv_context* OpenSealedDevice(const std::string& name) {
  Owned<ibv_context> context;
  std::thread([&] {
    if (unshare(CLONE_NEWNS) != 0) return;
    context.reset(OpenDevice(name));
    mount_attr no_devices{.attr_set = MOUNT_ATTR_NODEV};
    if (mount_setattr(AT_FDCWD, "/", AT_RECURSIVE, &no_devices, sizeof no_devices) != 0)
      context.reset();
  }).join();
  return context.release();
}

}  // namespace freeflow::verbs
