// The arena's pages are shared underneath, but the program mapped them as private. The interposers
// in this folder keep its calls acting as they would on private memory. Each is given the call that
// it hides, so that it serves both for libc's function and for syscall().
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "ffl/memory/arena/arena.h"

namespace freeflow::ffl {

// These return the result, or minus the error.
int64_t Advise(int64_t (*call)(void*, size_t, int), void* address, size_t length, int advice);
int64_t Remap(int64_t (*call)(void*, size_t, size_t, int, void*), void* address, size_t length,
              size_t new_length, int flags, void* target);
// Before a SysV segment at that address is detached.
void RescueRelayedSegment(const void* address);

// While one lives, no page moves into the arena as a gap (admission.cc).
class CallUnderWay {
 public:
  CallUnderWay() { ++sharing.calls_under_way; }
  CallUnderWay(const CallUnderWay&) = delete;
  CallUnderWay& operator=(const CallUnderWay&) = delete;
  ~CallUnderWay() { --sharing.calls_under_way; }
};

// For these two, the caller holds the lock on the pages.
std::vector<PageMove> ArenaPartsOf(Range pages);
// Maps what the private mapping that `part` once was would have at those addresses, which are its
// own or follow it: zeros, or its file. `placement` is MAP_FIXED or MAP_FIXED_NOREPLACE. Returns
// the address, or minus the error.
int64_t MapAsPrivate(const PageMove& part, Range pages, int placement);

}  // namespace freeflow::ffl
