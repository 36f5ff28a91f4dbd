// Moves pages in place, between private memory and a shared file, once nothing but the program's
// held threads can touch them. The program sees the same bytes at the same addresses throughout.
#pragma once

#include <cstdint>
#include <span>

#include "ffl/memory/move/page_move.h"

namespace freeflow::ffl {

// The threads run between two holds, and a hold moves about this much.
inline constexpr uint64_t kMaxMoveBytes = uint64_t{32} << 20;

enum class MoveResult : uint8_t {
  kDone,
  kChanged,  // another thread has changed the mappings
  kPinned,
  kBusy,  // with I/O, or with another process's writes, for longer than it waits
  kWatched,
  kCannotHold,
  kCannotCheck,  // for pins
  kNoPlace,      // in the file
  kNoMemory,
  kFault,
};

enum class Effort : uint8_t {
  kIfEasy,  // the caller can do without. It waits briefly, and signals no thread.
  kUtmost,
};

// The moves are in the order of their addresses, and none is longer than kMaxMoveBytes or one huge
// page and a page. Whatever the result, `moved` says how far each has come. One caller at a time.
MoveResult MoveIntoFile(int file, std::span<PageMove> moves, Effort effort);
// Pins on shared pages cannot be seen. So this gives kPinned if the process has anything that pins.
MoveResult MoveOutOfFile(int file, std::span<PageMove> moves, Effort effort);

}  // namespace freeflow::ffl
