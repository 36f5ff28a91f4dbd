// Runs code away from the program's stacks, any page of which may be the one that is moving.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ffl/runtime/own_pages.h"

namespace freeflow::ffl {

// Not for two threads at once. Its memory is made on first use and kept.
class SideStack {
 public:
  static constexpr size_t kSizeBytes = size_t{1} << 20;

  // The highest address, or null if there is no memory.
  void* Top() {
    if (top_ != nullptr) return top_;
    if (std::byte* pages = MapOwnPages(kSizeBytes)) top_ = pages + kSizeBytes;
    return top_;
  }

  // False if there is no memory.
  bool Run(void (*function)(void*), void* argument) {
    if (Top() == nullptr) return false;
    CallOnStack(argument, function, top_);
    return true;
  }

 private:
  void* top_ = nullptr;
};

}  // namespace freeflow::ffl
