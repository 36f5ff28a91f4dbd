// Finds pages that the kernel or a device holds by their physical address. Whatever has pinned a
// page would keep the old one if it moved.
#pragma once

#include <cstddef>
#include <span>

#include "ffl/memory/move/page_move.h"

namespace freeflow::ffl {

// What the process has that can keep a page pinned while none of its threads is in a system call.
struct Pinners {
  bool io = false;      // an AIO context or an io_uring
  bool device = false;  // a device's mapping, as with CUDA, or pages that a driver has counted
  size_t mappings = 0;  // shared ones of any kind, in the whole process

  bool any() const { return io || device; }
};

// It allocates nothing, and is certain only while the threads are held.
Pinners FindPinners();
// The library's own moves have changed the mappings since, within the same hold.
void NoteOwnMappings();
// The program may have made one.
void NotePossiblePinner();

// Call it before leaving the program's stack. False if there is no memory.
bool PreparePinCheck();

enum class Pins : uint8_t { kNone, kSome, kUnknown };
// Of private pages, with the threads held. A huge page counts as pinned if any part of it is.
Pins FindPins(std::span<const PageMove> moves);

// Before Linux 6.5, block I/O takes plain references, which FindPins() cannot see.
bool HidesIoPins();
// Waits until each disk has had nothing in flight at some moment. False at the deadline.
bool AwaitIdleDisks(int64_t deadline);

// Whether one of an io_uring's registered buffers overlaps those pages.
bool HasFixedBufferIn(Range pages);

}  // namespace freeflow::ffl
