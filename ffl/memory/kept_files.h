// A way back from a shared mapping to its file, for when the program has closed and unlinked it.
// The kernel offers one only to root (/proc/self/map_files), so the library keeps its own from the
// moment that such a mapping is made until it is unmapped.
#pragma once

#include <cstddef>

#include "ffl/memory/address_space.h"
#include "ffl/memory/range_counts.h"

namespace freeflow::ffl {

// Each costs a descriptor.
inline constexpr size_t kMaxKeptFiles = 64;

bool HasRoomToKeepFile();
// `fd` is mapped at those addresses. It stays the caller's.
void KeepFile(int fd, Range addresses);
// After an munmap(). It costs a few loads unless those addresses held a kept file.
void ForgetUnmappedFiles(Range addresses);
// Opens a kept file anew. Returns the descriptor, or a negative number.
int OpenKeptFile(const FileIdentity& identity, int flags);

void ResetKeptFilesInChild();

}  // namespace freeflow::ffl
