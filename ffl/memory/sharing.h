// Makes the program's own pages reachable by the router, so that no message is copied twice.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "ffl/memory/arena.h"
#include "ffl/memory/extent_list.h"
#include "ffl/runtime/locks.h"

namespace freeflow::ffl {

// Keeps a range of the program's memory shared for as long as it lives.
class SharedRange {
 public:
  SharedRange() = default;
  SharedRange(const SharedRange&) = delete;
  SharedRange& operator=(const SharedRange&) = delete;
  ~SharedRange();

  // Call one of these, once. Each returns an errno value, or 0.
  int Share(uintptr_t address, uint64_t length, bool writable, ExtentList& extents);
  // Maps new zeroed pages, which are shared from the start.
  int Allocate(uint64_t length, uintptr_t& address);

  // After Share(): the same extents once more, for another router.
  int ListAgain(ExtentList& extents) const;
  uint32_t access = 0;  // of its region

 private:
  int Plan(const Mapping& mapping, bool writable, std::vector<PageMove>& moves,
           ExtentList& extents);
  void Hold(Range offsets);

  // Whole pages: offsets in the arena, or the addresses of a mapping that was shared already.
  struct Piece {
    Range range;
    bool in_arena;
  };

  void AddToList(const FileRange& range, ExtentList& extents);

  Arena* arena_ = nullptr;
  std::vector<Piece> pieces_;
  Range bytes_{};
  bool writable_ = false;
  std::vector<Range> held_;  // whole pages
};

// The caller holds both locks. Returns an errno value, or 0.
int MoveIntoArena(const Arena& arena, std::span<const PageMove> moves);

// The process's arena. Change it under both locks, and read it under either. fork() holds the first
// throughout. The second is taken from inside allocators, so it is never held while waiting for
// anything of the program's.
struct SharingState {
  Mutex registration_mutex;
  Mutex pages_mutex;
  std::atomic<Arena*> arena{nullptr};
};
extern SharingState sharing;

}  // namespace freeflow::ffl
