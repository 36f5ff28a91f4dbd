// Lists of checked segments, and the copy of a slice from one list to another.
#pragma once

#include <algorithm>
#include <array>

#include "backends/engine/copy.h"
#include "core/nic/memory_loss.h"

namespace freeflow::engine {

inline constexpr uint32_t kMaxSges = 32;

// A segment whose key has been checked.
struct Buffer {
  std::byte* data;
  uint32_t length;
  const MemoryLoss* loss;
};
using Buffers = std::array<Buffer, kMaxSges>;

// The bytes of a message that one step moves.
struct Slice {
  uint32_t offset;
  uint32_t length;
  bool operator==(const Slice&) const = default;
};

enum class Copied : uint8_t { kAll, kSourceLost, kTargetLost };

inline Copied Judge(const Buffer& to, const Buffer& from) {
  if (IsLost(from.loss)) return Copied::kSourceLost;
  return IsLost(to.loss) ? Copied::kTargetLost : Copied::kAll;
}

Copied CopyScattered(const Buffer* to, const Buffer* from, Slice slice, CacheBypass& bypass);

// Both lists hold the whole message, and the slice is not empty.
[[gnu::always_inline]] inline Copied Copy(const Buffer* to, const Buffer* from, Slice slice,
                                          CacheBypass& bypass) {
  const uint32_t end = slice.offset + slice.length;
  if (end > to->length || end > from->length) return CopyScattered(to, from, slice, bypass);
  Place(to->data + slice.offset, from->data + slice.offset, slice.length, bypass);
  return Judge(*to, *from);
}

}  // namespace freeflow::engine
