// Frames in a stream of bytes, delimited as in SLIP (RFC 1055). Either end may have been cut off in
// the middle of a frame, and the next frame is still found.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace freeflow::vm {

inline constexpr uint32_t kVersion = 1;
inline constexpr uint64_t kPageBytes = 4096;
inline constexpr int kMaxRuns = 1 << 20;  // of one region
inline constexpr size_t kMaxFrameBytes = size_t{12} << 20;

void AppendFrame(std::string_view frame, std::string& stream);

class Deframer {
 public:
  // A frame that is too long is passed on as an empty one.
  void Feed(std::string_view bytes, const std::function<void(std::string_view)>& on_frame);

 private:
  std::string frame_;
  bool is_escaped_ = false;
};

}  // namespace freeflow::vm
