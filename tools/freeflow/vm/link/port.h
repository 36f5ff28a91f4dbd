// How a guest finds the virtio-serial port that leads to its host, and its programs the agent.
#pragma once

#include <filesystem>
#include <optional>

#include "core/abi/control.h"

namespace freeflow::vm {

inline constexpr const char* kPortName = "org.freeflow.nic";
// The container's folder, as the agent serves it.
inline constexpr const char* kGuestFolder = abi::kMountedFolders[0];

// Its device file. None outside a guest of `freeflow vm`.
std::optional<std::filesystem::path> FindPort();
// False if FREEFLOW_DIR names a router of the guest's own.
bool IsGuest();

}  // namespace freeflow::vm
