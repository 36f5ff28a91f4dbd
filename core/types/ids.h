// Identifiers. Each is its own type, so a virtual one cannot stand in for a physical one.
#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <type_traits>

namespace freeflow {

// What programs see. These never change for the life of their object.
enum class VirtualQpn : uint32_t {};
enum class VirtualKey : uint32_t {};

// What the NIC sees.
enum class PhysicalQpn : uint32_t {};
enum class PhysicalKey : uint32_t {};
enum class PhysicalPd : uint32_t {};
enum class PhysicalSrq : uint32_t {};

// Names that the library picks for the objects of one context.
enum class PdHandle : uint32_t {};
enum class RegionHandle : uint32_t {};
enum class CqHandle : uint32_t {};
enum class QpHandle : uint32_t {};
enum class ChannelHandle : uint32_t {};
enum class SrqHandle : uint32_t {};
enum class WindowHandle : uint32_t {};

// Names that the router picks.
enum class TenantId : uint64_t {};  // the same on every node

enum class CmHandle : uint32_t {};  // an RDMA-CM ID, within its context
enum class ContainerId : uint64_t {};
enum class ContextId : uint64_t {};
// One of a host's cards, and so one of each container's devices. Hosts number theirs alike.
enum class RailId : uint32_t {};
inline constexpr uint32_t kMaxRails = 16;
// Where containers are: another host, or a shard of this one.
enum class NodeId : uint64_t {};

template <typename Enum>
constexpr std::underlying_type_t<Enum> Raw(Enum value) {
  return static_cast<std::underlying_type_t<Enum>>(value);
}

// A RoCE v2 global identifier: an IPv6 address, or an IPv4 address mapped into one.
struct Gid {
  std::array<uint8_t, 16> bytes{};

  // `address` is in host byte order.
  static constexpr Gid FromIpv4(uint32_t address) {
    Gid gid;
    gid.bytes[10] = gid.bytes[11] = 0xff;
    for (unsigned i = 0; i < 4; ++i) {
      gid.bytes[12 + i] = static_cast<uint8_t>(address >> (24 - 8 * i));
    }
    return gid;
  }

  // The GID at index 0 of a device, fe80::RAIL:5efe:a.b.c.d. It embeds the address, so any host can
  // route it.
  constexpr Gid LinkLocalAlias(RailId rail = {}) const {
    Gid alias = *this;
    std::copy(kAliasPrefix.begin(), kAliasPrefix.end(), alias.bytes.begin());
    alias.bytes[kRailByte] = static_cast<uint8_t>(rail);
    return alias;
  }

  // None unless it is a link-local alias.
  constexpr std::optional<RailId> RailOfAlias() const {
    const RailId rail{bytes[kRailByte]};
    return Raw(rail) < kMaxRails && LinkLocalAlias(rail) == *this ? std::optional(rail)
                                                                  : std::nullopt;
  }

  // The address that this GID stands for: itself, unless it is a link-local alias.
  constexpr Gid Address() const {
    if (!RailOfAlias()) return *this;
    Gid address = FromIpv4(0);
    std::copy(bytes.begin() + 12, bytes.end(), address.bytes.begin() + 12);
    return address;
  }

  constexpr bool IsIpv4() const {
    return std::equal(bytes.begin(), bytes.begin() + 12, FromIpv4(0).bytes.begin());
  }
  constexpr bool IsMulticast() const { return IsIpv4() ? bytes[12] >> 4 == 0xe : bytes[0] == 0xff; }

  // For programs that know only InfiniBand's addresses, the last 16 bits are a LID. So a LID names
  // a neighbour whose address has the same other bits.
  constexpr uint16_t Lid() const { return static_cast<uint16_t>(bytes[14] << 8 | bytes[15]); }
  constexpr Gid NeighbourWith(uint16_t lid) const {
    Gid neighbour = *this;
    neighbour.bytes[14] = static_cast<uint8_t>(lid >> 8);
    neighbour.bytes[15] = static_cast<uint8_t>(lid);
    return neighbour;
  }

  // A locally administered EUI-64 for a device that has this address.
  constexpr std::array<uint8_t, 8> NodeGuid(RailId rail = {}) const {
    return {0x02,      0x46,      0x46,      static_cast<uint8_t>(rail),
            bytes[12], bytes[13], bytes[14], bytes[15]};
  }

  bool operator==(const Gid&) const = default;
  auto operator<=>(const Gid&) const = default;

  static constexpr size_t kRailByte = 9;
  static constexpr std::array<uint8_t, 12> kAliasPrefix = {0xfe, 0x80, 0, 0, 0,    0,
                                                           0,    0,    0, 0, 0x5e, 0xfe};
};

}  // namespace freeflow
