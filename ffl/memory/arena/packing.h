// Takes the arena's pages out of its file while the process travels. CRIU would walk the whole of
// that file, which is as large as a thousand address spaces.
#pragma once

#include <functional>

namespace freeflow::ffl {

// Each context's thread calls both, and the first to do so acts. In between, whatever would change
// the arena waits. `still_wanted` keeps a slow thread from packing what another has unpacked.
void PackArena(const std::function<bool()>& still_wanted);
// The pages get their old offsets in a new file. Returns an errno value, or 0.
int UnpackArena();

}  // namespace freeflow::ffl
