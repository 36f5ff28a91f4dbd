#include "core/moves.h"

#include <algorithm>

#include "core/context_life.h"
#include "core/keys.h"

namespace freeflow {
namespace {

void EndMove(ShardState& shard, const Move& move) {
  for (Context* context : move.contexts) {
    if (context->IsAway()) RevokeAllKeys(shard, *context);
    if (context->IsAway() || context->close_wanted) DiscardContext(shard, *context);
  }
  for (const ContainerId id : move.order.containers) {
    Container& container = shard.containers.at(id);
    container.moving = false;
    ReapContainer(shard, container);
  }
}

}  // namespace

void ReviewMoves(ShardState& shard) {
  shard.next_move_review = kNever;
  std::erase_if(shard.absent, [&](const auto& entry) { return entry.second <= shard.now; });
  for (auto it = shard.moves.begin(); it != shard.moves.end();) {
    Move& move = it->second;
    move.arrives ? AdvanceArrival(shard, move) : AdvanceDeparture(shard, move);
    if (move.stage >= move::Stage::kMoved) {
      EndMove(shard, move);
      it = shard.moves.erase(it);
    } else {
      shard.next_move_review = std::min(shard.next_move_review, move.deadline);
      ++it;
    }
  }
}

void Enter(Move& move, move::Stage stage, const std::string& why) {
  move.stage = stage;
  move.escort->OnStage(stage, why);
}

void SetAbsent(ShardState& shard, const Move& move, Time until) {
  for (const ContainerId id : move.order.containers) {
    const Container& container = shard.containers.at(id);
    for (const std::optional<Gid>& address : {container.addresses.ipv4, container.addresses.ipv6}) {
      if (address) shard.absent[{container.tenant->id, *address}] = until;
    }
  }
}

std::optional<std::string> TroubleOf(const ShardState& shard, Move& move) {
  const auto refusal =
      std::ranges::find(move.inbox, move::Message::Kind::kRefusal, &move::Message::kind);
  if (refusal != move.inbox.end()) {
    move.trouble = refusal->body;
    move.inbox.clear();
  }
  if (move.trouble) return move.trouble;
  if (move.decision) return "it was cancelled";
  if (std::ranges::any_of(move.contexts, &Context::close_wanted) ||
      std::ranges::any_of(move.order.containers,
                          [&](ContainerId id) { return shard.containers.at(id).removed; }))
    return "a program closed its device or ended meanwhile; try again";
  return std::nullopt;
}

}  // namespace freeflow
