// Lists of checked segments, and the copy of a slice from one list to another.
#pragma once

#include <algorithm>
#include <array>

#include "backends/engine/copy.h"
#include "core/nic/memory_loss.h"
#include "core/nic/page_runs.h"

namespace freeflow::engine {

inline constexpr uint32_t kMaxSges = 32;

// A segment whose key has been checked.
struct Buffer {
  std::byte* data;
  uint32_t length;
  const MemoryLoss* loss;
  // Set if it spans several runs, from `offset` on. `data` is then only its first byte.
  const PageRuns* runs;
  uint64_t offset;
};
using Buffers = std::array<Buffer, kMaxSges>;

// A position in a list of buffers that is known to be long enough.
struct Cursor {
  const Buffer* buffer;
  uint32_t offset;

  // As many of the next `most` bytes as lie in one piece.
  std::span<std::byte> Peek(uint32_t most) {
    // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): the list is long enough
    for (; offset >= buffer->length; ++buffer) offset -= buffer->length;
    most = std::min(most, buffer->length - offset);
    if (buffer->runs == nullptr) return {buffer->data + offset, most};
    return buffer->runs->PieceAt(buffer->offset + offset, most);
  }
};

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
  if (end > to->length || end > from->length || to->runs != nullptr || from->runs != nullptr)
    return CopyScattered(to, from, slice, bypass);
  Place(to->data + slice.offset, from->data + slice.offset, slice.length, bypass);
  return Judge(*to, *from);
}

}  // namespace freeflow::engine
