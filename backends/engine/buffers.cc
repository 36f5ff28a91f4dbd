#include "backends/engine/buffers.h"

namespace freeflow::engine {
namespace {

// A position in a list of buffers that is known to be long enough.
struct Cursor {
  const Buffer* buffer;
  uint32_t offset;

  uint32_t Available() {
    // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): the list is long enough
    for (; offset >= buffer->length; ++buffer) offset -= buffer->length;
    return buffer->length - offset;
  }
};

}  // namespace

Copied CopyScattered(const Buffer* to, const Buffer* from, Slice slice, CacheBypass& bypass) {
  Cursor target{to, slice.offset};
  Cursor source{from, slice.offset};
  Copied copied = Copied::kAll;
  for (uint32_t left = slice.length; left != 0 && copied == Copied::kAll;) {
    const uint32_t length = std::min({left, target.Available(), source.Available()});
    Place(target.buffer->data + target.offset, source.buffer->data + source.offset, length, bypass);
    copied = Judge(*target.buffer, *source.buffer);
    target.offset += length;
    source.offset += length;
    left -= length;
  }
  return copied;
}

}  // namespace freeflow::engine
