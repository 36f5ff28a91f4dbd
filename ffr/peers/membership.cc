#include "ffr/peers/membership.h"

#include <openssl/sha.h>

#include <cstring>

namespace freeflow::router {

TenantId TenantIdOf(std::string_view name) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(name.data()), name.size(), digest.data());
  TenantId id{};
  std::memcpy(&id, digest.data(), sizeof id);
  return id;
}

}  // namespace freeflow::router
