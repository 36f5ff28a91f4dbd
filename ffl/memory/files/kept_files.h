// A way back from a shared mapping to its file, for when the program has closed and unlinked it.
// The kernel offers one only to root (/proc/self/map_files), so the library keeps its own from the
// moment that such a mapping is made until it is unmapped.
#pragma once

#include <cstddef>

#include "ffl/memory/proc/address_space.h"
#include "ffl/memory/proc/range_map.h"

namespace freeflow::ffl {

// Each costs a descriptor. A file that is likely to keep its name gets a place only while half of
// them are free.
inline constexpr size_t kMaxKeptFiles = 128;

bool HasRoomToKeepFile(bool is_likely_unlinked);
// `fd` is mapped at those addresses. It stays the caller's.
void KeepFile(int fd, Range addresses);
// After an munmap(). It costs a few loads unless those addresses held a kept file.
void ForgetUnmappedFiles(Range addresses);
// Returns a new O_PATH descriptor of what may be the mapping's file, or a negative number.
int FindKeptFile(const Mapping& mapping);

void ResetKeptFilesInChild();

}  // namespace freeflow::ffl
