// Encrypts and authenticates one direction of a data stream with AES-128-OCB (RFC 7253).
//
// A record is its length in 4 bytes, that many bytes of ciphertext, and a tag. Its nonce is its
// number, so a record that is changed, repeated, dropped or reordered fails. TLS itself would cost
// two more copies of each byte, and records of 16 KiB. libgcrypt's OCB uses vector AES
// instructions, which make it three times as fast as the GCM of OpenSSL 3.0.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

struct gcry_cipher_handle;

namespace freeflow::router {

class RecordCipher {
 public:
  using Key = std::array<unsigned char, 32>;  // from the connection's TLS handshake

  static constexpr size_t kHeaderBytes = sizeof(uint32_t);
  static constexpr size_t kTagBytes = 16;
  static constexpr size_t kOverheadBytes = kHeaderBytes + kTagBytes;
  // A slice of the soft NIC's with its frame fits in one.
  static constexpr size_t kMaxPlainBytes = size_t{65} << 10;

  explicit RecordCipher(const Key& key);

  // Makes a record of the first `length` bytes of the pieces, and takes those off them.
  void Seal(std::span<std::span<const std::byte>>& pieces, uint32_t length, std::byte* record);
  // Of the record whose header is there.
  static uint32_t LengthOf(const std::byte* record);
  // `plain` may be where the ciphertext is. If this returns false, its bytes must not be used.
  bool Open(const std::byte* record, std::byte* plain);

 private:
  void Begin();

  Key key_;
  std::shared_ptr<gcry_cipher_handle> cipher_;
  uint64_t records_ = 0;
};

}  // namespace freeflow::router
