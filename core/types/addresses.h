// A container's IP addresses, and the GID table that they make.
#pragma once

#include <optional>

#include "core/types/ids.h"

namespace freeflow {

// It has at least one of the two.
struct Addresses {
  static constexpr uint8_t kIpv6Index = 2;

  std::optional<Gid> ipv4;
  std::optional<Gid> ipv6;

  static constexpr Addresses Of(const Gid& address) {
    Addresses addresses;
    addresses.Set(address);
    return addresses;
  }

  constexpr void Set(const Gid& address) { (address.IsIpv4() ? ipv4 : ipv6) = address; }
  constexpr bool Has(const Gid& address) const { return ipv4 == address || ipv6 == address; }
  constexpr std::optional<Gid> OtherThan(const Gid& address) const {
    return address.IsIpv4() ? ipv6 : ipv4;
  }
  constexpr Gid Primary() const { return ipv4 ? *ipv4 : *ipv6; }

  // The address that a GID index stands for. None is empty, since people pin the index that
  // their own cards have: 3 for NCCL on most, and 5 or 7 on a VLAN.
  constexpr Gid At(uint8_t index) const { return index == kIpv6Index && ipv6 ? *ipv6 : Primary(); }

  // What that device's table shows there. An IPv6 address is too long to have a link-local alias.
  constexpr Gid GidAt(uint8_t index, RailId rail) const {
    return index == 0 && ipv4 ? ipv4->LinkLocalAlias(rail) : At(index);
  }

  bool operator==(const Addresses&) const = default;
};

}  // namespace freeflow
