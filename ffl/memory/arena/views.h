// Where the library has mapped its own process's arena a second time, for the direct path. Whatever
// looks for the program's pages must pass over those mappings. Nothing here locks or allocates, so
// it works while the threads are held.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>

#include "ffl/memory/proc/address_space.h"

namespace freeflow::ffl {

class ArenaViews {
 public:
  // Before the mapping is made. False if there are too many.
  bool Add(uintptr_t start) {
    for (size_t i = 0; i < starts_.size(); ++i) {
      if (uintptr_t free = 0; !starts_[i].compare_exchange_strong(free, start)) continue;
      for (size_t used = used_; used <= i && !used_.compare_exchange_weak(used, i + 1);) {
      }
      return true;
    }
    return false;
  }
  // After the mapping has been replaced, and before its addresses are given up.
  void Remove(uintptr_t start) {
    if (auto* found = std::find(starts_.begin(), starts_.end(), start); found != starts_.end())
      *found = 0;
  }
  // A view has a gap on either side, so it is always a mapping of its own.
  bool Has(const Mapping& mapping) const {
    return std::count(starts_.begin(), starts_.begin() + used_, mapping.start) != 0;
  }
  // A forked child has none of them.
  void ForgetInChild() { std::fill_n(starts_.begin(), used_.exchange(0), 0); }

 private:
  std::array<std::atomic<uintptr_t>, 4096> starts_{};
  std::atomic<size_t> used_{0};
};

inline constinit ArenaViews arena_views;

}  // namespace freeflow::ffl
