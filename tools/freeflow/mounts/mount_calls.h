// The kernel's calls for mounts, all on descriptors. One that fails returns an empty descriptor or
// false, with errno set, and so does any call that is then given that descriptor.
#pragma once

#include <string>

#include "ffo/base/os/unique_fd.h"

namespace freeflow::cli {

// No link leads out of `root`.
os::UniqueFd OpenInRoot(const os::UniqueFd& root, const std::string& path, int flags);

// These are not attached yet.
os::UniqueFd NewScratchMount();
os::UniqueFd NewSysfsMount();
// With the mounts below it. If `path` is a link, the mount is that link.
os::UniqueFd CopyMount(const os::UniqueFd& folder, const std::string& path);

bool MountOn(const os::UniqueFd& tree, const os::UniqueFd& point);

// Names what a descriptor stands for.
inline std::string PathOf(const os::UniqueFd& file) {
  return "/proc/self/fd/" + std::to_string(file.get());
}

}  // namespace freeflow::cli
