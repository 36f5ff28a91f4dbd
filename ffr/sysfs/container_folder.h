// The one folder that a container needs: its socket, and the sysfs tree in which libibverbs finds
// the virtual device.
#pragma once

#include <filesystem>
#include <string>

#include "core/host/container_report.h"
#include "core/types/addresses.h"
#include "core/types/result.h"
#include "ffo/base/os/unique_fd.h"

namespace freeflow::router {

// Returns the listening socket. `interface` is the container's network interface for `addresses`.
Result<os::UniqueFd> FillContainerFolder(const std::filesystem::path& folder,
                                         const Addresses& addresses, const std::string& interface);

// A program that reads an entry meanwhile gets the old one or the new.
Result<> WriteGidTable(const std::filesystem::path& folder, const Addresses& addresses,
                       const std::string& interface);

// In place, since tools keep the files open. It does nothing if the folder has gone.
void UpdatePortCounters(const std::filesystem::path& folder, const Traffic& traffic);

}  // namespace freeflow::router
