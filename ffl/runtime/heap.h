// The library's own heap, behind its private `operator new`.
//
// It cannot use the program's malloc: that may be the caller of an interposer, holding its locks,
// and its pages are the ones that registration moves.
#pragma once

namespace freeflow::ffl {

// Another thread may have been inside the heap at the fork. The child starts a new one; what was
// allocated before stays readable.
void RestartHeapInChild();

}  // namespace freeflow::ffl
