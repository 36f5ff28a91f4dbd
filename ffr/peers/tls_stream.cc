#include "ffr/peers/tls_stream.h"

#include <openssl/err.h>
#include <openssl/sha.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>

namespace freeflow::router {
namespace {

constexpr std::string_view kIdentity = "freeflow-router";
constexpr const char* kClosed = "it closed the connection";

unsigned GiveKey(SSL* ssl, unsigned char* key, unsigned room) {
  if (room < SHA256_DIGEST_LENGTH) return 0;
  std::memcpy(key, SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl)), SHA256_DIGEST_LENGTH);
  return SHA256_DIGEST_LENGTH;
}

}  // namespace

Result<std::unique_ptr<TlsContext>> TlsContext::FromToken(const ffo::Token& token) {
  auto made = std::make_unique<TlsContext>();
  made->key_ = token.KeyFor("router links");
  made->context_ = {SSL_CTX_new(TLS_method()), SSL_CTX_free};
  SSL_CTX* context = made->context_.get();
  // A key from these callbacks goes with SHA-256.
  if (context == nullptr || SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) != 1 ||
      SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") != 1) {
    return Failure{"OpenSSL offers no TLS 1.3 with AES-128-GCM; see its configuration"};
  }
  SSL_CTX_set_app_data(context, made->key_.data());
  SSL_CTX_set_psk_server_callback(
      context, [](SSL* ssl, const char* identity, unsigned char* key, unsigned room) {
        return identity == kIdentity ? GiveKey(ssl, key, room) : 0;
      });
  SSL_CTX_set_psk_client_callback(
      context, [](SSL* ssl, const char* /*hint*/, char* identity, unsigned /*identity_room*/,
                  unsigned char* key, unsigned room) {
        *std::ranges::copy(kIdentity, identity).out = '\0';
        return GiveKey(ssl, key, room);
      });
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
  return made;
}

TlsStream::TlsStream(const TlsContext& context, int socket, bool dialled)
    : ssl_(SSL_new(context.context_.get()), SSL_free), wants_to_write_(dialled) {
  SSL_set_fd(ssl_.get(), socket);
  // The listening side has no certificate and the dialling side trusts none, so the key is the only
  // way in.
  if (dialled) SSL_set_verify(ssl_.get(), SSL_VERIFY_PEER, nullptr);
  dialled ? SSL_set_connect_state(ssl_.get()) : SSL_set_accept_state(ssl_.get());
}

void TlsStream::Write(std::string_view frame) {
  const auto length = static_cast<uint32_t>(frame.size());
  const size_t records = unsent_.size() / SSL3_RT_MAX_PLAIN_LENGTH;
  unsent_.append(reinterpret_cast<const char*>(&length), sizeof length).append(frame);
  // So that the other side can start on a long burst. The next Flush() meets a failure again.
  if (records == 0 && unsent_.size() >= SSL3_RT_MAX_PLAIN_LENGTH) std::ignore = Flush();
}

Result<> TlsStream::Judge(int result) {
  const int system_error = errno;
  const int error = SSL_get_error(ssl_.get(), result);
  const int reason = ERR_GET_REASON(ERR_peek_error());
  ERR_clear_error();
  wants_to_write_ = wants_to_write_ || error == SSL_ERROR_WANT_WRITE;
  if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE) return {};
  if (error == SSL_ERROR_SYSCALL && system_error != 0)
    return Failure{std::generic_category().message(system_error)};
  if (SSL_is_init_finished(ssl_.get()) != 0 || reason == SSL_R_UNEXPECTED_EOF_WHILE_READING)
    return Failure{kClosed};
  return Failure{"it is no router, or has another token; give every host the same --token-file"};
}

Result<> TlsStream::Flush() {
  if (unsent_.size() > kMaxUnsentBytes) return Failure{"it has stopped reading"};
  if (SSL_is_init_finished(ssl_.get()) == 0) return {};
  size_t sent = 0;
  int result = 1;
  while (sent < unsent_.size() && (result = SSL_write(ssl_.get(), &unsent_[sent],
                                                      static_cast<int>(unsent_.size() - sent))) > 0)
    sent += result;
  Result<> flushed = result > 0 ? Result<>() : Judge(result);
  unsent_.erase(0, sent);
  return flushed;
}

std::optional<DataKeys> TlsStream::ExportKeys() const {
  const auto derive = [this](bool of_listener, RecordCipher::Key& key) {
    const std::string_view label = of_listener ? "EXPERIMENTAL freeflow data from listener"
                                               : "EXPERIMENTAL freeflow data from dialler";
    return SSL_export_keying_material(ssl_.get(), key.data(), key.size(), label.data(),
                                      label.size(), nullptr, 0, 0) == 1;
  };
  const bool listens = SSL_is_server(ssl_.get()) != 0;
  DataKeys keys{};
  if (!derive(listens, keys.sending) || !derive(!listens, keys.receiving)) return std::nullopt;
  return keys;
}

void TlsStream::ReadAhead() {
  BIO* memory = BIO_new(BIO_s_mem());
  reads_ahead_ = memory != nullptr;
  if (reads_ahead_) SSL_set0_rbio(ssl_.get(), memory);
}

// It leaves no whole record unread, except in the socket, which then stays readable.
Result<> TlsStream::ReadRecords() {
  std::array<char, kReadAheadBytes> bytes;
  BIO* source = SSL_get_rbio(ssl_.get());
  if (reads_ahead_) {
    const ssize_t size = recv(SSL_get_wfd(ssl_.get()), bytes.data(), bytes.size(), 0);
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) return {};
    if (size == 0) return Failure{kClosed};
    if (size < 0 || BIO_write(source, bytes.data(), static_cast<int>(size)) != size)
      return Failure{std::generic_category().message(errno)};
  }
  do {
    const int result = SSL_read(ssl_.get(), bytes.data(), bytes.size());
    if (result <= 0) return Judge(result);
    received_.append(bytes.data(), result);
  } while (reads_ahead_ && BIO_ctrl_pending(source) != 0);
  return {};
}

Result<> TlsStream::Pump(const std::function<Result<>(std::string_view)>& on_frame) {
  wants_to_write_ = false;
  const Result<> read = ReadRecords();
  std::string_view rest = received_;
  for (uint32_t length = 0; rest.size() >= sizeof length;
       rest.remove_prefix(sizeof length + length)) {
    std::memcpy(&length, rest.data(), sizeof length);
    if (length > kMaxFrameBytes) return Failure{"it sent a frame that is too long"};
    if (rest.size() < sizeof length + length) break;
    RETURN_IF_ERROR(on_frame(rest.substr(sizeof length, length)));
  }
  received_.erase(0, received_.size() - rest.size());
  RETURN_IF_ERROR(read);
  return Flush();
}

}  // namespace freeflow::router
