// A reliable byte stream to another host's soft NIC, such as a TCP connection. Nothing blocks.
#pragma once

#include <cstddef>
#include <span>

namespace freeflow::soft {

// Its owner notices when it breaks, and replaces it. No call here may call the NIC.
class Stream {
 public:
  static constexpr size_t kMaxPieces = 128;

  // Returns how many bytes it took. If that is not all, call NetworkNic::OnReady() when it has
  // room.
  virtual size_t Write(std::span<const std::span<const std::byte>> pieces) = 0;
  // Returns 0 if nothing has come.
  virtual size_t Read(std::span<std::byte> room) = 0;
  // The other side has broken the protocol, and the NIC has let go of this stream.
  virtual void OnRejected() = 0;

 protected:
  ~Stream() = default;
};

}  // namespace freeflow::soft
