// The soft NIC's one copy.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace freeflow::soft {

// The ranges do not overlap, and are at least 64 bytes long.
void CopyByVectors(std::byte* to, const std::byte* from, size_t length);

// Measured once, at start-up. It is so under emulation, for one.
extern const bool kVectorsAreFaster;

// glibc copies a few kilobytes or more with `rep movsb`. On AMD's Zen 3 that is twenty times slower
// if the target starts just after the source's place in a page, as two blocks from malloc often do.
inline bool StringCopyIsSlow(const std::byte* to, const std::byte* from, size_t length) {
  const uintptr_t distance = reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from);
  return length >= 1024 && (kVectorsAreFaster || (distance - 1) % 4096 < 31) &&
         distance >= length && -distance >= length;
}

// Programs learn that a message has arrived by polling its last byte or word, and memcpy stores in
// no particular order. The ranges can overlap when a program sends to itself.
inline void Place(std::byte* to, const std::byte* from, size_t length) {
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
  if (StringCopyIsSlow(to, from, body)) {
    CopyByVectors(to, from, body);
  } else {
    std::memmove(to, from, body);
  }
  std::atomic_thread_fence(std::memory_order_release);
  std::memcpy(to + body, &last_word, sizeof last_word);
}

}  // namespace freeflow::soft
