// The library's side of core/abi/segments.h.
#pragma once

namespace freeflow::ffl {

// Returns a descriptor of the segment, or a negative number if nobody opens it for this process.
int AskForSegment(int id, bool writable);

}  // namespace freeflow::ffl
