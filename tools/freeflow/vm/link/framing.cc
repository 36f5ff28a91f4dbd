#include "tools/freeflow/vm/link/framing.h"

#include <utility>

namespace freeflow::vm {
namespace {

constexpr char kEnd = '\xc0';
constexpr char kEscape = '\xdb';
constexpr char kEscapedEnd = '\xdc';
constexpr char kEscapedEscape = '\xdd';

}  // namespace

void AppendFrame(std::string_view frame, std::string& stream) {
  stream += kEnd;
  for (const char byte : frame) {
    if (byte == kEnd || byte == kEscape) stream += kEscape;
    stream += byte == kEnd ? kEscapedEnd : byte == kEscape ? kEscapedEscape : byte;
  }
  stream += kEnd;
}

void Deframer::Feed(std::string_view bytes, const std::function<void(std::string_view)>& on_frame) {
  for (const char byte : bytes) {
    const bool was_escaped = std::exchange(is_escaped_, byte == kEscape);
    if (byte == kEnd && !frame_.empty()) {
      const std::string frame = std::exchange(frame_, {});
      on_frame(frame.size() > kMaxFrameBytes ? std::string_view() : frame);
    } else if (byte != kEnd && !is_escaped_ && frame_.size() <= kMaxFrameBytes) {
      frame_ += !was_escaped ? byte : byte == kEscapedEnd ? kEnd : kEscape;
    }
  }
}

}  // namespace freeflow::vm
