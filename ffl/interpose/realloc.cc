// glibc's realloc() grows a block that has a mapping of its own with an mremap() that no interposer
// sees. The mover makes that call fail by splitting the mapping (page_copy.cc). A block that has
// shrunk to one page cannot be split, so this copies it instead.
#include <malloc.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "ffl/memory/arena/arena.h"
#include "ffl/runtime/next_symbol.h"

namespace freeflow::ffl {
namespace {

constinit NextSymbol<void*(void*, size_t)> next_realloc("realloc");

// By glibc's header, if that is in the block's page. A false match does no harm.
bool HasOnePageMapping(const void* block) {
  constexpr uint64_t kHeaderBytes = 16;
  constexpr uint64_t kMappedChunk = 2;
  const auto address = reinterpret_cast<uintptr_t>(block);
  if (address % kPageSize < kHeaderBytes) return false;
  const uint64_t lead = address % kPageSize - kHeaderBytes;
  const auto* header = PointerTo<const uint64_t>(address - kHeaderBytes);
  return header[0] == lead && header[1] == ((kPageSize - lead) | kMappedChunk);
}

}  // namespace
}  // namespace freeflow::ffl

extern "C" void* realloc(void* block, size_t size) noexcept {
  namespace ffl = freeflow::ffl;
  if (ffl::sharing.arena == nullptr || size == 0 || !ffl::HasOnePageMapping(block))
    return ffl::next_realloc(block, size);
  void* copy = std::malloc(size);
  if (copy == nullptr) return nullptr;
  std::memcpy(copy, block, std::min(size, malloc_usable_size(block)));
  std::free(block);
  return copy;
}
