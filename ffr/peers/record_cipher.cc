#include "ffr/peers/record_cipher.h"

#include <gcrypt.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace freeflow::router {
namespace {

// At most 65 GiB, far below the 2^48 blocks that RFC 7253 allows one key.
constexpr uint64_t kRecordsPerKey = uint64_t{1} << 20;
constexpr size_t kAesKeyBytes = 16;

// No call here fails for the sake of its data.
void Require(gcry_error_t error) {
  if (error == 0) return;
  spdlog::critical("cannot encrypt data between hosts: {}; see --no-encryption",
                   gcry_strerror(error));
  std::abort();
}

gcry_cipher_hd_t OpenCipher() {
  [[maybe_unused]] static const char* const initialised = gcry_check_version(nullptr);
  gcry_cipher_hd_t cipher = nullptr;
  Require(gcry_cipher_open(&cipher, GCRY_CIPHER_AES128, GCRY_CIPHER_MODE_OCB, 0));
  return cipher;
}

}  // namespace

RecordCipher::RecordCipher(const Key& key) : key_(key), cipher_(OpenCipher(), gcry_cipher_close) {}

void RecordCipher::Begin() {
  if (records_ % kRecordsPerKey == 0) {
    Require(gcry_cipher_setkey(cipher_.get(), key_.data(), kAesKeyBytes));
    gcry_md_hash_buffer(GCRY_MD_SHA256, key_.data(), Key(key_).data(), key_.size());
  }
  std::array<unsigned char, 12> nonce{};
  std::memcpy(nonce.data(), &records_, sizeof records_);
  ++records_;
  Require(gcry_cipher_setiv(cipher_.get(), nonce.data(), nonce.size()));
  Require(gcry_cipher_final(cipher_.get()));
}

// The pieces are copied first. OCB may read a byte twice, and a container can change it in between.
void RecordCipher::Seal(std::span<std::span<const std::byte>>& pieces, uint32_t length,
                        std::byte* record) {
  std::memcpy(record, &length, sizeof length);
  std::byte* text = record + kHeaderBytes;
  for (size_t copied = 0; copied != length;) {
    std::span<const std::byte>& piece = pieces.front();
    const size_t count = std::min(length - copied, piece.size());
    std::copy_n(piece.data(), count, text + copied);
    copied += count;
    piece = piece.subspan(count);
    if (piece.empty()) pieces = pieces.subspan(1);
  }
  Begin();
  Require(gcry_cipher_encrypt(cipher_.get(), text, length, nullptr, 0));
  Require(gcry_cipher_gettag(cipher_.get(), text + length, kTagBytes));
}

uint32_t RecordCipher::LengthOf(const std::byte* record) {
  uint32_t length = 0;
  std::memcpy(&length, record, sizeof length);
  return length;
}

bool RecordCipher::Open(const std::byte* record, std::byte* plain) {
  const uint32_t length = LengthOf(record);
  const std::byte* text = record + kHeaderBytes;
  Begin();
  Require(gcry_cipher_decrypt(cipher_.get(), plain, length, text, length));
  return gcry_cipher_checktag(cipher_.get(), text + length, kTagBytes) == 0;
}

}  // namespace freeflow::router
