// Frames over TLS 1.3, between two routers that prove to each other that they hold the same token.
// Nothing here blocks.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "core/types/result.h"
#include "ffo/base/names/token.h"
#include "ffr/peers/sealed_stream.h"

struct ssl_ctx_st;
struct ssl_st;

namespace freeflow::router {

class TlsContext {
 public:
  static Result<std::unique_ptr<TlsContext>> FromToken(const ffo::Token& token);

 private:
  friend class TlsStream;

  ffo::Token::Key key_{};
  std::shared_ptr<ssl_ctx_st> context_;
};

class TlsStream {
 public:
  static constexpr size_t kMaxFrameBytes = size_t{1} << 20;
  static constexpr size_t kMaxUnsentBytes = size_t{64} << 20;
  static constexpr size_t kReadAheadBytes = size_t{256} << 10;

  // `socket` stays the caller's. It may still be connecting.
  TlsStream(const TlsContext& context, int socket, bool dialled);

  // It goes out with a later Pump() at the latest, once the other side is authenticated.
  void Write(std::string_view frame);
  // Writes what it can, and reads one TLS record, so that the socket can go on without TLS after
  // any. `on_frame` returns a failure to end the stream.
  Result<> Pump(const std::function<Result<>(std::string_view)>& on_frame);
  // From now on, Pump() reads up to kReadAheadBytes in one system call.
  void ReadAhead();
  Result<> Flush();
  // After the handshake. The other side gets the same two, the other way round.
  std::optional<DataKeys> ExportKeys() const;
  bool wants_to_write() const { return wants_to_write_; }

 private:
  // After a call that made no progress. None if it only has to wait.
  Result<> Judge(int result);
  Result<> ReadRecords();

  std::shared_ptr<ssl_st> ssl_;
  std::string received_;
  std::string unsent_;
  bool wants_to_write_ = false;
  bool reads_ahead_ = false;
};

}  // namespace freeflow::router
