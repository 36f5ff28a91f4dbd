#include "tools/freeflow/mounts/mount_calls.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include <cerrno>

namespace freeflow::cli {
namespace {

os::UniqueFd CreateMount(const os::UniqueFd& context, unsigned attributes) {
  if (!context || fsconfig(context.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0) != 0) return {};
  return os::UniqueFd(
      fsmount(context.get(), FSMOUNT_CLOEXEC, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | attributes));
}

}  // namespace

os::UniqueFd OpenInRoot(const os::UniqueFd& root, const std::string& path, int flags) {
  const open_how how{.flags = static_cast<unsigned>(flags | O_CLOEXEC),
                     .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
  int64_t opened = -1;
  // A mount or a rename anywhere on the host can make the kernel ask for another try.
  for (int tries = 0; root && tries < 100; ++tries) {
    opened = syscall(SYS_openat2, root.get(), path.c_str(), &how, sizeof how);
    if (opened >= 0 || errno != EAGAIN) break;
  }
  return os::UniqueFd(static_cast<int>(opened));
}

os::UniqueFd NewScratchMount() {
  const os::UniqueFd context(fsopen("tmpfs", FSOPEN_CLOEXEC));
  if (!context || fsconfig(context.get(), FSCONFIG_SET_STRING, "size", "64k", 0) != 0 ||
      fsconfig(context.get(), FSCONFIG_SET_STRING, "mode", "755", 0) != 0)
    return {};
  return CreateMount(context, 0);
}

// In a user namespace, it may allow no more than the one that is mounted already.
os::UniqueFd NewSysfsMount() {
  return CreateMount(os::UniqueFd(fsopen("sysfs", FSOPEN_CLOEXEC)),
                     MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOEXEC);
}

os::UniqueFd CopyMount(const os::UniqueFd& folder, const std::string& path) {
  if (!folder) return {};
  return os::UniqueFd(
      open_tree(folder.get(), path.c_str(),
                OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE | AT_SYMLINK_NOFOLLOW));
}

bool MountOn(const os::UniqueFd& tree, const os::UniqueFd& point) {
  return tree && point &&
         move_mount(tree.get(), "", point.get(), "",
                    MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) == 0;
}

}  // namespace freeflow::cli
