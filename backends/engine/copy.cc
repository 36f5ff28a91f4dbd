#include "backends/engine/copy.h"

#include <x86intrin.h>

#include <algorithm>
#include <limits>
#include <vector>

namespace freeflow::engine {
namespace {

constexpr size_t kBlock = 64;
// Below this, the wait for memory at the end of a copy costs more than the bypass gains.
constexpr size_t kShortestBypass = 8192 - sizeof(uint64_t);  // Place() keeps a word back

[[gnu::always_inline]] inline void CopyBlock(std::byte* to, const std::byte* from) {
  using Vector [[gnu::vector_size(32), gnu::aligned(1), gnu::may_alias]] = char;
  const Vector first = reinterpret_cast<const Vector*>(from)[0];
  const Vector second = reinterpret_cast<const Vector*>(from)[1];
  reinterpret_cast<Vector*>(to)[0] = first;
  reinterpret_cast<Vector*>(to)[1] = second;
  asm("");  // or the compiler may turn the loop back into a call of memcpy
}

[[gnu::always_inline]] inline void CopyBlocks(std::byte* to, const std::byte* from, size_t length) {
  CopyBlock(to, from);
  for (size_t at = -reinterpret_cast<uintptr_t>(to) % kBlock; at + kBlock <= length; at += kBlock)
    CopyBlock(to + at, from + at);
  CopyBlock(to + length - kBlock, from + length - kBlock);
}

[[gnu::target("avx2")]] void CopyByAvx2(std::byte* to, const std::byte* from, size_t length) {
  CopyBlocks(to, from, length);
}

void CopyByVectors(std::byte* to, const std::byte* from, size_t length) {
  static const bool has_avx2 = (__builtin_cpu_init(), __builtin_cpu_supports("avx2"));
  has_avx2 ? CopyByAvx2(to, from, length) : CopyBlocks(to, from, length);
}

void CopyPastCaches(std::byte* to, const std::byte* from, size_t length) {
  size_t at = -reinterpret_cast<uintptr_t>(to) % kBlock;
  std::memcpy(to, from, at);
  for (; at + kBlock <= length; at += kBlock) {
#pragma GCC unroll 4
    for (size_t i = 0; i < kBlock / sizeof(__m128i); ++i) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + at) + i,
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at) + i));
    }
  }
  std::memcpy(to + at, from + at, length - at);
  _mm_sfence();  // nothing else orders such stores before the completion
}

// In ticks of the time-stamp counter a byte.
template <typename Copy>
float CopyCost(Copy copy, std::byte* to, const std::byte* from, size_t length) {
  const uint64_t start = __rdtsc();
  copy(to, from, length);
  asm volatile("" : : "r"(to) : "memory");
  return static_cast<float>(__rdtsc() - start) / static_cast<float>(length);
}

// The best of a few tries, which an interrupt cannot spoil.
template <typename Copy>
float LeastCopyCost(Copy copy) {
  constexpr size_t kLength = 32768;
  std::vector<std::byte> memory(2 * kLength);
  float best = std::numeric_limits<float>::max();
  for (int i = 0; i < 8; ++i)
    best = std::min(best, CopyCost(copy, &memory[kLength], memory.data(), kLength));
  return best;
}

struct CopyCosts {
  // It is so under emulation, for one.
  bool vectors_are_faster = LeastCopyCost(CopyByVectors) * 3 < LeastCopyCost(std::memmove) * 2;
  float least_of_bypass = LeastCopyCost(CopyPastCaches);
};

// At the first long copy, since most processes that have the library never make one.
const CopyCosts& MeasuredCosts() {
  static const CopyCosts costs;
  return costs;
}

// glibc copies a few kilobytes or more with `rep movsb`. On AMD's Zen 3 that is twenty times slower
// if the target starts just after the source's place in a page, as two blocks from malloc often do.
void CopyThroughCaches(std::byte* to, const std::byte* from, size_t length) {
  const uintptr_t distance = reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from);
  if (MeasuredCosts().vectors_are_faster || (distance - 1) % 4096 < 31) {
    CopyByVectors(to, from, length);
  } else {
    std::memmove(to, from, length);
  }
}

}  // namespace

void CopyLong(std::byte* to, const std::byte* from, size_t length, CacheBypass& bypass) {
  const uintptr_t distance = reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from);
  if (distance < length || -distance < length) {
    std::memmove(to, from, length);
    return;
  }
  if (length < kShortestBypass) return CopyThroughCaches(to, from, length);
  const auto copy = bypass.on() ? CopyPastCaches : CopyThroughCaches;
  if (!bypass.WantsSample()) return copy(to, from, length);
  bypass.OnSample(CopyCost(copy, to, from, length), MeasuredCosts().least_of_bypass);
}

}  // namespace freeflow::engine
