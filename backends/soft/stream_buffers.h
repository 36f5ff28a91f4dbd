// The bytes on their way into a stream, and out of it.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backends/soft/frame.h"
#include "backends/soft/stream.h"

namespace freeflow::soft {

class Outbox {
 public:
  size_t size() const { return end_ - start_ + lent_bytes_; }
  bool can_borrow() const { return 2 * (loans_.size() + kMaxSges) < Stream::kMaxPieces; }

  // Room for the next bytes, valid until the next call. Keep() then adds some of them.
  std::byte* Reserve(size_t bytes);
  void Keep(size_t bytes) { end_ += bytes; }
  void Append(std::span<const std::byte> bytes);
  // Adds bytes that stay where they are until the next Flush().
  void Borrow(std::span<const std::byte> bytes);

  // Copies what it has borrowed and the stream does not take. Returns how much the stream took.
  size_t Flush(Stream& stream);

 private:
  struct Loan {
    size_t before;  // the own byte that follows it, from `start_`
    std::span<const std::byte> bytes;
  };

  std::unique_ptr<std::byte[]> bytes_;
  size_t capacity_ = 0;
  size_t start_ = 0;
  size_t end_ = 0;
  std::vector<Loan> loans_;
  size_t lent_bytes_ = 0;
};

class Inbox {
 public:
  struct Item {
    Frame frame;
    std::byte* payload;  // null if the frame claims too long a one
  };

  // Call it once Take() has no more. True if the stream may have more.
  bool Fill(Stream& stream);
  // The next frame, if all of it is here. Its payload is valid until Fill().
  std::optional<Item> Take();

 private:
  // Small enough to stay in a core's cache. The frame that crosses its end is read to its own end.
  static constexpr size_t kLapBytes = 4 * (sizeof(Frame) + kWireSliceBytes);

  std::unique_ptr<std::byte[]> bytes_;
  size_t start_ = 0;
  size_t end_ = 0;
  size_t needed_ = 0;  // for the frame at `start_`, as far as is known
};

}  // namespace freeflow::soft
