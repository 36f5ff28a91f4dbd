#include "ffo/base/names/names.h"

#include <fmt/format.h>
#include <openssl/sha.h>

#include <algorithm>
#include <cstring>

namespace freeflow::ffo {
namespace {

std::array<unsigned char, SHA256_DIGEST_LENGTH> DigestOf(std::string_view text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data());
  return digest;
}

}  // namespace

Result<> CheckName(std::string_view kind, std::string_view name) {
  constexpr size_t kLongest = 63;
  const auto alphanumeric = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
  };
  const auto allowed = [&](char c) { return alphanumeric(c) || c == '-' || c == '_' || c == '.'; };
  if (!name.empty() && name.size() <= kLongest && alphanumeric(name.front()) &&
      std::ranges::all_of(name, allowed)) {
    return {};
  }
  return Failure{
      fmt::format("bad {} name {}; use 1 to 63 letters, digits, '-', '_' and '.', starting with a "
                  "letter or digit",
                  kind, Quoted(name))};
}

TenantId TenantIdOf(std::string_view name) {
  TenantId id{};
  std::memcpy(&id, DigestOf(name).data(), sizeof id);
  return id;
}

std::string PublicIdOf(std::string_view secret) {
  return fmt::format("{:02x}", fmt::join(DigestOf(secret), "")).substr(0, 32);
}

std::string Quoted(std::string_view text) {
  constexpr size_t kLongest = 80;
  return fmt::format("{:?}{}", text.substr(0, kLongest), text.size() > kLongest ? "..." : "");
}

}  // namespace freeflow::ffo
