// Runs this shard's ends of moves (move.h).
#pragma once

#include <optional>
#include <string>

#include "core/move_state.h"
#include "core/shard_state.h"

namespace freeflow {

// Call it from ShardState::next_move_review on.
void ReviewMoves(ShardState& shard);

// Each takes one end as far as it can go now: departure.cc and arrival.cc.
void AdvanceDeparture(ShardState& shard, Move& move);
void AdvanceArrival(ShardState& shard, Move& move);

// For those two.
void Enter(Move& move, move::Stage stage, const std::string& why = {});
// Until then, peers who ask for the containers' addresses are told to wait.
void SetAbsent(ShardState& shard, const Move& move, Time until);
// Why a move that can still be given up must be, if it must. It takes refusals out of the inbox.
std::optional<std::string> TroubleOf(const ShardState& shard, Move& move);

}  // namespace freeflow
