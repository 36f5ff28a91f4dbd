// Where the process's container is. Outside one, the library changes nothing.
#pragma once

#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "core/abi/control.h"
#include "ffl/runtime/syscall.h"

namespace freeflow::ffl {

// Null outside a container.
inline const char* ContainerFolder() {
  // The library is in set-user-ID programs too, whose callers must not choose their files.
  if (const char* named = secure_getenv(abi::kContainerFolderVariable)) return named;
  enum class Mount : uint8_t { kUnknown, kPresent, kAbsent };
  static constinit std::atomic<Mount> mount = Mount::kUnknown;
  if (mount == Mount::kUnknown)
    mount = Syscall(SYS_access, abi::kMountedFolder, F_OK) == 0 ? Mount::kPresent : Mount::kAbsent;
  return mount == Mount::kPresent ? abi::kMountedFolder : nullptr;
}

inline bool InContainer() { return ContainerFolder() != nullptr; }

// In a container. A device is there while its card is.
inline bool HasDevice(RailId rail) {
  const std::string folder = std::string(ContainerFolder()) + "/sys/class/infiniband_verbs/uverbs" +
                             std::to_string(Raw(rail));
  return Syscall(SYS_access, folder.c_str(), F_OK) == 0;
}

}  // namespace freeflow::ffl
