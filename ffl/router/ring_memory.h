// Memory for one context's rings: one file, mapped in a few large chunks, so that tens of thousands
// of QPs cost neither this process nor the router many mappings.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "ffl/runtime/descriptors.h"
#include "ffl/runtime/memory_file.h"

namespace freeflow::ffl {

// The caller locks.
class RingMemory {
 public:
  struct Block {
    std::byte* data = nullptr;
    uint64_t offset = 0;
    uint64_t length = 0;
  };

  RingMemory() = default;
  RingMemory(const RingMemory&) = delete;
  RingMemory& operator=(const RingMemory&) = delete;
  ~RingMemory();

  // Returns an errno value, or 0.
  int Open();
  // Zeroed whole pages.
  std::optional<Block> Allocate(uint64_t length);
  // After CRIU, which leaves out the pages that nothing had touched. False if there is no memory.
  bool FillAgain() const;
  void Free(const Block& block);

  FileRange RangeOf(const Block& block) const { return {file_.get(), block.offset, block.length}; }
  FileRange Whole() const { return {file_.get(), 0, end_}; }

 private:
  bool AddChunk(uint64_t least_length);
  void AddGap(uint64_t offset, uint64_t length);
  void RemoveGap(uint64_t offset, uint64_t length);

  PrivateFd file_;
  uint64_t end_ = 0;
  std::map<uint64_t, Block> chunks_;                      // by offset
  std::map<uint64_t, uint64_t> gaps_;                     // offset to length
  std::set<std::pair<uint64_t, uint64_t>> gaps_by_size_;  // length, offset
};

}  // namespace freeflow::ffl
