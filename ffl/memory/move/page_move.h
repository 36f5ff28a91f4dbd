// Pages that are to move between private memory and a shared file.
#pragma once

#include <cstdint>

#include "ffl/memory/move/page_settings.h"

namespace freeflow::ffl {

struct PageMove {
  Range pages;
  int protection;
  uint64_t offset;  // in the shared file
  // Moving in sets it, and moving out applies it.
  Advice advice;

  // For moving in.
  FileIdentity private_file;        // that the pages are a private mapping of, if any
  uint64_t page_bytes = kPageSize;  // a huge page can only be replaced whole
  bool is_gap = false;              // no region needs it, so its zero pages need no memory
  bool is_whole_region = false;     // the region starts and ends with these pages

  // For moving out: the file that they are to be a private mapping of again.
  int origin = -1;
  uint64_t origin_offset = 0;

  uint64_t moved = 0;  // bytes from the start

  Range offsets() const { return {offset, offset + pages.length()}; }
  // For some of its own offsets.
  PageMove CutToOffsets(Range some) const {
    PageMove part = *this;
    part.pages = {pages.start + (some.start - offset), pages.start + (some.end - offset)};
    part.offset = some.start;
    part.origin_offset += some.start - offset;
    return part;
  }
};

}  // namespace freeflow::ffl
