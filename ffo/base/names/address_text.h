// IPv4 and IPv6 addresses, as people write them and as records hold them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/policy/rules.h"
#include "core/types/ids.h"

namespace freeflow::ffo {

std::optional<Gid> ParseAddress(const std::string& text);
std::string FormatAddress(const Gid& address);

// Such as 10.0.0.1/24.
struct Prefix {
  // None if it is malformed.
  static std::optional<Prefix> Parse(const std::string& text,
                                     std::optional<int> default_length = {});

  int longest() const { return address.IsIpv4() ? 32 : 128; }
  Subnet subnet() const { return {address, 128 - longest() + length}; }
  std::string Format() const { return FormatAddress(address) + "/" + std::to_string(length); }
  // False for loopback, link-local, multicast, broadcast and reserved addresses.
  bool SuitsAContainer() const;
  bool operator==(const Prefix&) const = default;

  Gid address;
  int length = 0;
};

inline constexpr Gid kLoopback = Gid::FromIpv4(0x7f000001);
inline bool IsLoopback(const Gid& address) { return address.IsIpv4() && address.bytes[12] == 127; }

inline std::string BytesOf(const Gid& gid) { return {gid.bytes.begin(), gid.bytes.end()}; }
// One of the wrong length reads as zeros, which is nobody's.
Gid GidOf(std::string_view bytes);

}  // namespace freeflow::ffo
