// Where a router's NICs are on the fabric: one port for each shard on each rail.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "core/nic/nic.h"

namespace freeflow::router {

struct HostPorts {
  // The address of a rail whose card is not open.
  static constexpr nic::Address kNone{};

  size_t CountShards() const { return all.size() / rails; }
  std::span<const nic::Address> OfShard(uint32_t shard) const {
    return std::span(all).subspan(size_t{shard} * rails, rails);
  }

  // On that rail if it has a card, and otherwise on the first that has.
  std::optional<nic::Address> Nearest(uint32_t shard, RailId rail) const {
    if (shard >= CountShards()) return std::nullopt;
    const std::span<const nic::Address> ports = OfShard(shard);
    if (Raw(rail) < rails && ports[Raw(rail)] != kNone) return ports[Raw(rail)];
    const auto first =
        std::ranges::find_if(ports, [](const nic::Address& port) { return port != kNone; });
    return first == ports.end() ? std::nullopt : std::optional(*first);
  }

  // Whether each rail on which both have a card is of one kind. Both have a shard.
  bool AreOnNetworksLike(const HostPorts& other) const {
    for (uint32_t rail = 0; rail < std::min(rails, other.rails); ++rail) {
      if (all[rail] != kNone && other.all[rail] != kNone &&
          !all[rail].IsOnNetworkLike(other.all[rail]))
        return false;
    }
    return true;
  }

  bool operator==(const HostPorts&) const = default;

  std::vector<nic::Address> all;  // by shard, and then by rail
  uint32_t rails = 1;
};

}  // namespace freeflow::router
