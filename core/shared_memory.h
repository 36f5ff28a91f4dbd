// A range of a container's memory, as mapped into the router.
#pragma once

#include <cstddef>
#include <memory>

namespace freeflow {

// The container can change these bytes at any moment, but cannot take them away.
struct SharedMemory {
  std::byte* data = nullptr;
  size_t size = 0;
  std::shared_ptr<void> mapping;  // `data` is valid while any copy of this lives
};

}  // namespace freeflow
