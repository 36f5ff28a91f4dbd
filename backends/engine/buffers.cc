#include "backends/engine/buffers.h"

namespace freeflow::engine {

Copied CopyScattered(const Buffer* to, const Buffer* from, Slice slice, CacheBypass& bypass) {
  Cursor target{to, slice.offset};
  Cursor source{from, slice.offset};
  Copied copied = Copied::kAll;
  for (uint32_t left = slice.length; left != 0 && copied == Copied::kAll;) {
    const std::span<std::byte> room = target.Peek(left);
    const std::span<std::byte> bytes = source.Peek(room.size());
    Place(room.data(), bytes.data(), bytes.size(), bypass);
    copied = Judge(*target.buffer, *source.buffer);
    target.offset += bytes.size();
    source.offset += bytes.size();
    left -= bytes.size();
  }
  return copied;
}

}  // namespace freeflow::engine
