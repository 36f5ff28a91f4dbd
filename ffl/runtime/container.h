// Where the process's container is. Outside one, the library changes nothing.
#pragma once

#include <unistd.h>

#include <string>

#include "core/abi/control.h"
#include "ffl/runtime/syscall.h"

namespace freeflow::ffl {

// The entry of the environment that named the container's folder when the program started, or null.
const char* InheritedSetting();

// Null unless the container has mounts of its own.
const char* MountedFolder();

// Null outside a container, and where the variable is empty.
const char* ContainerFolder();

inline bool InContainer() { return ContainerFolder() != nullptr; }

// In a container. A device is there while its card is.
inline bool HasDevice(RailId rail) {
  const std::string folder = std::string(ContainerFolder()) + "/sys/class/infiniband_verbs/uverbs" +
                             std::to_string(Raw(rail));
  return Syscall(SYS_access, folder.c_str(), F_OK) == 0;
}

}  // namespace freeflow::ffl
