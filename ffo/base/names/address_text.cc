#include "ffo/base/names/address_text.h"

#include <arpa/inet.h>

#include <charconv>

namespace freeflow::ffo {

std::optional<Gid> ParseAddress(const std::string& text) {
  Gid address = Gid::FromIpv4(0);
  if (text.find('\0') != std::string::npos) return std::nullopt;
  if (inet_pton(AF_INET, text.c_str(), &address.bytes[12]) == 1 ||
      inet_pton(AF_INET6, text.c_str(), address.bytes.data()) == 1) {
    return address;
  }
  return std::nullopt;
}

std::string FormatAddress(const Gid& address) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return address.IsIpv4() ? inet_ntop(AF_INET, &address.bytes[12], text.data(), text.size())
                          : inet_ntop(AF_INET6, address.bytes.data(), text.data(), text.size());
}

std::optional<Prefix> Prefix::Parse(const std::string& text, std::optional<int> default_length) {
  const size_t slash = text.find('/');
  const std::optional<Gid> address = ParseAddress(text.substr(0, slash));
  if (!address) return std::nullopt;
  Prefix prefix{*address};
  prefix.length = default_length.value_or(prefix.longest());
  if (slash == std::string::npos) return prefix;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data() + slash + 1, end, prefix.length);
  if (error != std::errc() || stop != end || prefix.length < 0 || prefix.length > prefix.longest())
    return std::nullopt;
  return prefix;
}

bool Prefix::SuitsAContainer() const {
  if (!address.IsIpv4()) {
    const bool link_local = address.bytes[0] == 0xfe && address.bytes[1] >> 6 == 2;
    return address.bytes[0] != 0 && !link_local && !address.IsMulticast();
  }
  const bool broadcast = length < 31 && Subnet::NumberOf(address) == subnet().last();
  return address.bytes[12] != 0 && !IsLoopback(address) && address.bytes[12] < 224 && !broadcast;
}

Gid GidOf(std::string_view bytes) {
  Gid gid;
  if (bytes.size() == gid.bytes.size()) std::ranges::copy(bytes, gid.bytes.begin());
  return gid;
}

}  // namespace freeflow::ffo
