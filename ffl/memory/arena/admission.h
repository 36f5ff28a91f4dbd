// Brings the program's private pages into the arena. The caller holds both locks.
#pragma once

#include <span>

#include "ffl/memory/arena/arena.h"
#include "ffl/memory/move/page_mover.h"

namespace freeflow::ffl {

// Moves the private ones of a region's mappings. Whatever the result, what has moved is idle.
MoveResult Admit(Arena& arena, std::span<const Mapping> mappings, bool is_page_aligned,
                 Effort effort);

// Appends the move in parts of a size that the mover takes.
void AppendInParts(PageMove move, std::vector<PageMove>& moves);

}  // namespace freeflow::ffl
