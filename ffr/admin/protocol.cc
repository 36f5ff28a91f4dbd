#include "ffr/admin/protocol.h"

#include <arpa/inet.h>

#include <algorithm>

namespace freeflow::admin {

std::optional<Mode> ParseMode(std::string_view name) {
  const auto* found = std::ranges::find(kModeNames, name);
  if (found == kModeNames.end()) return std::nullopt;
  return static_cast<Mode>(found - kModeNames.begin());
}

os::MaybeFailure CheckName(std::string_view kind, std::string_view name) {
  constexpr size_t kLongest = 63;
  const auto alphanumeric = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
  };
  const auto allowed = [&](char c) { return alphanumeric(c) || c == '-' || c == '_' || c == '.'; };
  if (!name.empty() && name.size() <= kLongest && alphanumeric(name.front()) &&
      std::ranges::all_of(name, allowed)) {
    return std::nullopt;
  }
  return os::Failure{"bad " + std::string(kind) +
                     " name; use 1 to 63 letters, digits, '-', '_' and '.', starting with a letter "
                     "or digit"};
}

std::optional<uint32_t> ParseIpv4(const std::string& text) {
  in_addr address{};
  if (inet_pton(AF_INET, text.c_str(), &address) != 1) return std::nullopt;
  return ntohl(address.s_addr);
}

std::string FormatIpv4(uint32_t address) {
  const in_addr raw{htonl(address)};
  std::array<char, INET_ADDRSTRLEN> text{};
  return inet_ntop(AF_INET, &raw, text.data(), text.size());
}

}  // namespace freeflow::admin
