#include "backends/soft/copy.h"

#include <algorithm>
#include <chrono>
#include <vector>

namespace freeflow::soft {
namespace {

constexpr size_t kBlock = 64;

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

// The best of a few tries, which an interrupt cannot spoil.
template <typename Copy>
std::chrono::nanoseconds TimeOf(Copy copy) {
  constexpr size_t kLength = 32768;
  std::vector<std::byte> memory(2 * kLength);
  auto best = std::chrono::nanoseconds::max();
  for (int i = 0; i < 8; ++i) {
    const auto start = std::chrono::steady_clock::now();
    copy(&memory[kLength], memory.data(), kLength);
    asm volatile("" : : "r"(memory.data()) : "memory");
    best = std::min(best, std::chrono::steady_clock::now() - start);
  }
  return best;
}

}  // namespace

const bool kVectorsAreFaster = TimeOf(CopyByVectors) * 3 < TimeOf(std::memmove) * 2;

void CopyByVectors(std::byte* to, const std::byte* from, size_t length) {
  static const bool has_avx2 = (__builtin_cpu_init(), __builtin_cpu_supports("avx2"));
  has_avx2 ? CopyByAvx2(to, from, length) : CopyBlocks(to, from, length);
}

}  // namespace freeflow::soft
