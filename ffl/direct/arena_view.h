// Large windows on an arena, a peer's or this process's own. Its own regions are reached that way
// too, since a region keeps its pages whatever the program does with its addresses.
#pragma once

#include <map>

#include "ffl/runtime/descriptors.h"
#include "ffl/runtime/locks.h"

namespace freeflow::ffl::direct {

struct Window {
  uint64_t origin = 0;  // in the file
  uint64_t length = 0;
  std::byte* data = nullptr;

  // Null unless it has all those bytes.
  std::byte* Find(uint64_t from, uint64_t bytes) const {
    const uint64_t offset = from - origin;
    return offset < length && bytes <= length - offset ? data + offset : nullptr;
  }
};

// For any thread. Its windows last as long as it does.
class ArenaView {
 public:
  // It owns `fd`, whose file cannot shrink.
  explicit ArenaView(int fd);
  ArenaView(const ArenaView&) = delete;
  ArenaView& operator=(const ArenaView&) = delete;
  ~ArenaView();

  // One with those bytes. It is empty if they are not in the file, or there are too many windows.
  Window WindowFor(uint64_t origin, uint64_t bytes);

 private:
  std::byte* Map(uint64_t origin, uint64_t length) const;

  PrivateFd file_;
  uint64_t file_bytes_ = 0;
  bool is_own_ = false;
  Mutex mutex_;
  std::map<std::pair<uint64_t, uint64_t>, std::byte*> windows_;  // by origin and length
  uint64_t mapped_bytes_ = 0;
};

}  // namespace freeflow::ffl::direct
