#include "ffr/peers/sealed_stream.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

namespace freeflow::router {

SealedStream::SealedStream(soft::Stream& carrier, const DataKeys& keys,
                           std::function<void()> on_forgery)
    : carrier_(carrier),
      sealer_(keys.sending),
      opener_(keys.receiving),
      on_forgery_(std::move(on_forgery)) {}

bool SealedStream::Flush() {
  if (!unsent_.empty()) unsent_ = unsent_.subspan(carrier_.Write({&unsent_, 1}));
  return unsent_.empty();
}

size_t SealedStream::Write(std::span<const std::span<const std::byte>> pieces) {
  std::array<std::span<const std::byte>, kMaxPieces> copies;
  std::span<std::span<const std::byte>> rest(copies.data(),
                                             std::ranges::copy(pieces, copies.data()).out);
  size_t total = 0;
  for (const auto piece : pieces) total += piece.size();
  size_t taken = 0;
  while (Flush() && taken < total) {
    size_t size = 0;
    while (taken < total && size + RecordCipher::kOverheadBytes < kBufferBytes) {
      const size_t length = std::min({total - taken, RecordCipher::kMaxPlainBytes,
                                      kBufferBytes - size - RecordCipher::kOverheadBytes});
      sealer_.Seal(rest, length, &out_[size]);
      size += length + RecordCipher::kOverheadBytes;
      taken += length;
    }
    unsent_ = {out_.get(), size};
  }
  return taken;
}

bool SealedStream::ReceiveRecord() {
  for (;;) {
    if (unopened_.size() >= RecordCipher::kHeaderBytes) {
      const size_t length = RecordCipher::LengthOf(unopened_.data());
      is_forged_ = length > RecordCipher::kMaxPlainBytes;
      if (is_forged_) return false;
      if (unopened_.size() >= length + RecordCipher::kOverheadBytes) return true;
    }
    if (!carrier_may_have_more_) return false;
    const size_t kept = unopened_.size();
    std::memmove(in_.get(), unopened_.data(), kept);
    unopened_ = {in_.get(), kept + carrier_.Read({&in_[kept], kBufferBytes - kept})};
    carrier_may_have_more_ = unopened_.size() == kBufferBytes;
  }
}

// The NIC takes a short count to mean that no more has come, so this fills all the room that it
// can.
size_t SealedStream::Read(std::span<std::byte> room) {
  if (is_forged_) return 0;
  carrier_may_have_more_ = true;
  std::span<std::byte> left = room;
  while (!left.empty() && !is_forged_ && (!unread_.empty() || ReceiveRecord())) {
    if (!unread_.empty()) {
      const size_t count = std::min(left.size(), unread_.size());
      std::memcpy(left.data(), unread_.data(), count);
      unread_ = unread_.subspan(count);
      left = left.subspan(count);
      continue;
    }
    const size_t length = RecordCipher::LengthOf(unopened_.data());
    const bool fits = length <= left.size();
    std::byte* plain = fits ? left.data() : unopened_.data() + RecordCipher::kHeaderBytes;
    is_forged_ = !opener_.Open(unopened_.data(), plain);
    if (is_forged_) break;
    unopened_ = unopened_.subspan(length + RecordCipher::kOverheadBytes);
    if (fits) {
      left = left.subspan(length);
    } else {
      unread_ = {plain, length};
    }
  }
  if (is_forged_) on_forgery_();
  return room.size() - left.size();
}

}  // namespace freeflow::router
