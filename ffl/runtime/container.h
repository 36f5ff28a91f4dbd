// Where the process's container is. Outside one, the library changes nothing.
#pragma once

#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "core/abi/control.h"
#include "ffl/runtime/syscall.h"

namespace freeflow::ffl {

// Null outside an engine's container.
inline const char* MountedFolder() {
  constexpr uint8_t kUnknown = UINT8_MAX;
  static constinit std::atomic<uint8_t> place = kUnknown;
  const auto& folders = abi::kMountedFolders;
  if (place == kUnknown) {
    uint8_t i = 0;
    while (i < folders.size() && Syscall(SYS_access, folders[i], F_OK) != 0) ++i;
    place = i;
  }
  return place < folders.size() ? folders[place] : nullptr;
}

// Null outside a container.
inline const char* ContainerFolder() {
  // The library is in set-user-ID programs too, whose callers must not choose their files.
  if (const char* named = secure_getenv(abi::kContainerFolderVariable)) return named;
  return MountedFolder();
}

inline bool InContainer() { return ContainerFolder() != nullptr; }

// In a container. A device is there while its card is.
inline bool HasDevice(RailId rail) {
  const std::string folder = std::string(ContainerFolder()) + "/sys/class/infiniband_verbs/uverbs" +
                             std::to_string(Raw(rail));
  return Syscall(SYS_access, folder.c_str(), F_OK) == 0;
}

}  // namespace freeflow::ffl
