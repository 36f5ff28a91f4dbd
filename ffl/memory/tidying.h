// Decides which idle pages leave the arena, and when. An idle page that the program has unmapped is
// wasted memory until a sweep finds that out, and one that it still maps is copied at each fork().
#pragma once

#include <span>

#include "ffl/memory/arena/arena.h"

namespace freeflow::ffl {

// So much may be idle before anything is done about it.
inline constexpr uint64_t kIdleAllowanceBytes = uint64_t{32} << 20;

// Releases those offsets. It cannot fail: a page that cannot leave stays idle. The caller holds
// neither lock.
void ReleaseAndTidy(Arena& arena, std::span<const Range> held);

void ResetTidyingInChild();

}  // namespace freeflow::ffl
