// Bytes that depend on a seed and on their position, so that any misplaced one shows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace freeflow::test {

inline uint64_t PatternWord(uint64_t seed, uint64_t index) {
  const uint64_t mixed = (index + 1 + (seed << 32) + seed) * 0x9e3779b97f4a7c15;
  return mixed ^ (mixed >> 29);
}

inline void FillPattern(std::span<std::byte> bytes, uint64_t seed) {
  const size_t words = bytes.size() / 8;
  for (size_t i = 0; i < words; ++i) {
    const uint64_t word = PatternWord(seed, i);
    std::memcpy(&bytes[i * 8], &word, 8);
  }
  for (size_t i = words * 8; i < bytes.size(); ++i) {
    bytes[i] = static_cast<std::byte>(PatternWord(seed, words) >> (i % 8 * 8));
  }
}

inline bool HasPattern(std::span<const std::byte> bytes, uint64_t seed) {
  const size_t words = bytes.size() / 8;
  uint64_t differences = 0;
  for (size_t i = 0; i < words; ++i) {
    uint64_t word = 0;
    std::memcpy(&word, &bytes[i * 8], 8);
    differences |= word ^ PatternWord(seed, i);
  }
  const uint64_t last = PatternWord(seed, words);
  return differences == 0 &&
         (bytes.size() % 8 == 0 || std::memcmp(&bytes[words * 8], &last, bytes.size() % 8) == 0);
}

}  // namespace freeflow::test
