#include "backends/soft/stream_buffers.h"

#include <array>
#include <cstring>
#include <utility>

namespace freeflow::soft {

std::byte* Outbox::Reserve(size_t bytes) {
  if (end_ + bytes > capacity_) {
    const size_t held = end_ - start_;
    capacity_ = std::max<size_t>(2 * (held + bytes), 4096);
    auto larger = std::make_unique_for_overwrite<std::byte[]>(capacity_);
    std::copy_n(bytes_.get() + start_, held, larger.get());
    bytes_ = std::move(larger);
    start_ = 0;
    end_ = held;
  }
  return bytes_.get() + end_;
}

void Outbox::Append(std::span<const std::byte> bytes) {
  std::ranges::copy(bytes, Reserve(bytes.size()));
  Keep(bytes.size());
}

void Outbox::Borrow(std::span<const std::byte> bytes) {
  loans_.push_back({end_ - start_, bytes});
  lent_bytes_ += bytes.size();
}

size_t Outbox::Flush(Stream& stream) {
  std::array<std::span<const std::byte>, Stream::kMaxPieces> pieces;
  const std::span<const std::byte> own(bytes_.get() + start_, end_ - start_);
  size_t count = 0;
  size_t at = 0;
  for (const Loan& loan : loans_) {
    if (loan.before != at) pieces[count++] = own.subspan(at, loan.before - at);
    pieces[count++] = loan.bytes;
    at = loan.before;
  }
  if (at != own.size()) pieces[count++] = own.subspan(at);

  const size_t taken = stream.Write(std::span(pieces).first(count));
  if (taken == size()) {
    start_ = end_ = lent_bytes_ = 0;
    loans_.clear();
  } else if (loans_.empty()) {
    start_ += taken;
  } else {
    Outbox rest;
    rest.Reserve(size() - taken);
    size_t skip = taken;
    for (const std::span<const std::byte> piece : std::span(pieces).first(count)) {
      const size_t skipped = std::min(skip, piece.size());
      rest.Append(piece.subspan(skipped));
      skip -= skipped;
    }
    *this = std::move(rest);
  }
  return taken;
}

bool Inbox::Fill(Stream& stream) {
  if (!bytes_)
    bytes_ =
        std::make_unique_for_overwrite<std::byte[]>(kLapBytes + sizeof(Frame) + kWireSliceBytes);
  if (start_ == end_) start_ = end_ = needed_ = 0;
  const size_t room = std::max(kLapBytes, start_ + needed_) - end_;
  const size_t count = stream.Read({bytes_.get() + end_, room});
  end_ += count;
  return count == room;
}

std::optional<Inbox::Item> Inbox::Take() {
  needed_ = sizeof(Frame);
  if (end_ - start_ < needed_) return std::nullopt;
  Item item{};
  std::memcpy(&item.frame, bytes_.get() + start_, sizeof(Frame));
  if (item.frame.payload_bytes > kWireSliceBytes) return item;
  needed_ += item.frame.payload_bytes;
  if (end_ - start_ < needed_) return std::nullopt;
  item.payload = bytes_.get() + start_ + sizeof(Frame);
  start_ += needed_;
  return item;
}

}  // namespace freeflow::soft
