// The one folder that a container needs: its socket, and the sysfs tree in which libibverbs finds
// the virtual device.
#pragma once

#include <filesystem>
#include <string>

#include "core/ids.h"
#include "ffr/os/result.h"
#include "ffr/os/unique_fd.h"

namespace freeflow::router {

// Returns the listening socket. `interface` is the container's network interface for `address`.
os::Result<os::UniqueFd> CreateContainerFolder(const std::filesystem::path& folder,
                                               const Gid& address, const std::string& interface);

}  // namespace freeflow::router
