// Where the process's container is. Outside one, the library changes nothing.
#pragma once

#include <cstdlib>

#include "core/abi/control.h"

namespace freeflow::ffl {

// Null outside a container.
inline const char* ContainerFolder() { return std::getenv(abi::kContainerFolderVariable); }
inline bool InContainer() { return ContainerFolder() != nullptr; }

}  // namespace freeflow::ffl
