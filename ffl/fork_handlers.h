// What the library does around fork().
#pragma once

namespace freeflow::ffl {

// Call before making anything that a child could inherit.
void InstallForkHandlers();

}  // namespace freeflow::ffl
