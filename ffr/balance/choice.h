// Which containers should change shards, by the shards' loads.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

namespace freeflow::router::balance {

// Containers that move together.
struct GroupLoad {
  uint32_t shard;
  double work;  // in any unit
  bool can_move = true;
};

struct Choice {
  size_t group;
  uint32_t shard;
  bool operator==(const Choice&) const = default;
};

// `busy` is the part of the time that a shard has worked for.
constexpr bool IsSaturated(double busy) { return busy >= 0.75; }

// The move that relieves a saturated shard most, if it is worth a blackout. A shard's load is taken
// to be divided among its groups as their work is.
std::optional<Choice> ChooseMove(std::span<const double> busy, std::span<const GroupLoad> groups);

}  // namespace freeflow::router::balance
