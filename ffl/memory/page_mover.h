// Moves pages in place, between private memory and a shared file, so that the program sees the same
// bytes at the same addresses throughout.
#pragma once

#include <cstdint>
#include <span>

namespace freeflow::ffl {

struct PageMove {
  uintptr_t address;
  uint64_t length;
  int protection;
  uint64_t offset;          // in the file
  uint64_t page_bytes = 0;  // a huge page can only be replaced whole
};

// Each returns an errno value, or 0. After an error, some pages have moved and none is lost. One
// caller at a time.
int MoveIntoFile(int file, std::span<const PageMove> moves);
int MoveOutOfFile(int file, std::span<const PageMove> moves);

// For a caller that is on a side stack with no other thread running.
int CopyOutOfFile(int file, const PageMove& move);

}  // namespace freeflow::ffl
