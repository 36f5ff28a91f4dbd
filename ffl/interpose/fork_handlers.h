// What the library does around fork().
#pragma once

namespace freeflow::ffl {

// Call before making anything that a child could inherit.
void InstallForkHandlers();
// The last of them. A child cannot use its parent's contexts, but can open its own.
void ResetLibraryInChild();

}  // namespace freeflow::ffl
