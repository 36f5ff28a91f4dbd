// A message's one copy.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "backends/engine/cache_bypass.h"

namespace freeflow::engine {

// Shorter copies are all left to memmove.
inline constexpr size_t kLongCopyBytes = 1024;

// Chooses the fastest way, and teaches `bypass`. The ranges may overlap.
void CopyLong(std::byte* to, const std::byte* from, size_t length, CacheBypass& bypass);

// Programs learn that a message has arrived by polling its last byte or word, and memcpy stores in
// no particular order. The ranges can overlap when a program sends to itself.
inline void Place(std::byte* to, const std::byte* from, size_t length, CacheBypass& bypass) {
  uint64_t last_word = 0;
  if (length < sizeof last_word) {
    for (size_t i = 0; i < length; ++i) {
      std::atomic_thread_fence(std::memory_order_release);
      to[i] = from[i];
    }
    return;
  }
  const size_t body = length - sizeof last_word;
  std::memcpy(&last_word, from + body, sizeof last_word);
  if (body >= kLongCopyBytes) {
    CopyLong(to, from, body, bypass);
  } else {
    std::memmove(to, from, body);
  }
  std::atomic_thread_fence(std::memory_order_release);
  std::memcpy(to + body, &last_word, sizeof last_word);
}

}  // namespace freeflow::engine
