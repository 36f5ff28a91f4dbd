// Pinned pages outlive their mapping. The model reaches them by address, so it keeps the mapping.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace freeflow::model {

// For a region that starts there. Its mapping stays for as long as the result lives.
std::shared_ptr<void> HoldMapping(uint64_t address);
// True if a region starts in that range. The range is then unmapped after the last of those.
bool DeferUnmapping(void* start, size_t size);

}  // namespace freeflow::model
