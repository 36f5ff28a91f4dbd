// Makes the program's own pages reachable by the router, so that no message is copied twice.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "ffl/memory/arena/arena.h"
#include "ffl/memory/files/extent_list.h"

namespace freeflow::ffl {

// The descriptor of the process's arena, which it opens if need be. Minus an errno value if it
// cannot. It lasts until the process travels.
int OpenArena();

// Keeps a range of the program's memory shared for as long as it lives.
class SharedRange {
 public:
  SharedRange() = default;
  SharedRange(const SharedRange&) = delete;
  SharedRange& operator=(const SharedRange&) = delete;
  ~SharedRange();

  // Call one of these, once. Each returns an errno value, or 0. After EINVAL or EFAULT, the memory
  // cannot be registered in any other way either.
  int Share(uintptr_t address, uint64_t length, bool writable, Effort effort, ExtentList& extents);
  // Maps new zeroed pages, which are shared from the start.
  int Allocate(uint64_t length, uintptr_t& address);

  // Where its first byte is in the arena's file, if all of it lies there in one piece.
  std::optional<uint64_t> FindOrigin() const;
  // After Share(): the same extents once more, for another router.
  int ListAgain(ExtentList& extents) const;

 private:
  // Whole pages: offsets in the arena, or the addresses of a mapping that was shared already.
  struct Piece {
    Range range;
    bool in_arena;
  };

  int ListShared(std::span<const Mapping> mappings, Effort effort, ExtentList& extents);
  void Hold(Range offsets);

  Arena* arena_ = nullptr;
  std::vector<Piece> pieces_;
  Range bytes_{};
  bool writable_ = false;
  std::vector<Range> held_;
};

}  // namespace freeflow::ffl
