// Carries a soft NIC's bytes over another stream, in the records of record_cipher.h.
#pragma once

#include <functional>
#include <memory>

#include "backends/soft/stream.h"
#include "ffr/peers/record_cipher.h"

namespace freeflow::router {

struct DataKeys {
  RecordCipher::Key sending;
  RecordCipher::Key receiving;
};

class SealedStream final : public soft::Stream {
 public:
  // `on_forgery` is called for a record that fails. Nothing more is read then.
  SealedStream(soft::Stream& carrier, const DataKeys& keys, std::function<void()> on_forgery);
  virtual ~SealedStream() = default;

  // Call it when the carrier has room again. False if it is full before all has gone.
  bool Flush();

  size_t Write(std::span<const std::span<const std::byte>> pieces) override;
  size_t Read(std::span<std::byte> room) override;
  void OnRejected() override { carrier_.OnRejected(); }

 private:
  // Small enough to stay in a core's cache.
  static constexpr size_t kBufferBytes =
      4 * (RecordCipher::kMaxPlainBytes + RecordCipher::kOverheadBytes);

  // False if no whole record has come.
  bool ReceiveRecord();

  soft::Stream& carrier_;
  RecordCipher sealer_;
  RecordCipher opener_;
  std::function<void()> on_forgery_;
  bool is_forged_ = false;
  std::unique_ptr<std::byte[]> out_ = std::make_unique_for_overwrite<std::byte[]>(kBufferBytes);
  std::unique_ptr<std::byte[]> in_ = std::make_unique_for_overwrite<std::byte[]>(kBufferBytes);
  std::span<const std::byte> unsent_;  // in `out_`
  // Both are in `in_`.
  std::span<std::byte> unopened_{in_.get(), 0};
  std::span<std::byte> unread_;
  bool carrier_may_have_more_ = false;
};

}  // namespace freeflow::router
