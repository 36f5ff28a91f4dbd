// The source's end of a move.
#include <algorithm>
#include <utility>

#include "core/capture.h"
#include "core/moves.h"
#include "core/pause.h"
#include "core/restore.h"

namespace freeflow {
namespace {

using Letter = move::Message::Kind;

// Peers' directories have that long to learn where the containers have gone.
constexpr Duration kForwardingTime = std::chrono::seconds(60);
constexpr Duration kRestCheckInterval = std::chrono::microseconds(200);

std::optional<std::string> ObstacleTo(const ShardState& shard, const Move& move) {
  for (const Context* context : move.contexts) {
    if (context->open_commands != 0 || context->held)
      return "a program is in the middle of a verb; try again";
    if (auto obstacle = ObstacleIn(shard, *context)) return obstacle;
  }
  return std::nullopt;
}

void Stay(ShardState& shard, Move& move, const std::string& why) {
  SetAbsent(shard, move, Time::min());
  if (move.state) {
    Resume(shard, move);
  } else {
    for (Context* context : move.contexts) {
      if (std::exchange(context->presence, Presence::kHere) != Presence::kStopping) continue;
      for (auto& [handle, qp] : context->qps) ReleaseQp(shard, qp);
    }
  }
  move.escort->Send({Letter::kRefusal, why});
  Enter(move, move::Stage::kCalledOff, why);
}

void SendPlan(ShardState& shard, Move& move) {
  move.trouble = ObstacleTo(shard, move);
  if (move.trouble) return;
  move.deadline = shard.now + move.order.time_to_prepare;
  move.escort->Send({Letter::kPlan, Encode(Describe(shard, move))});
  Enter(move, move::Stage::kPlanned);
}

void Stop(ShardState& shard, Move& move) {
  move.trouble = ObstacleTo(shard, move);
  if (move.trouble) return;
  Enter(move, move::Stage::kStopping);
  move.deadline = shard.now + move.order.time_to_stop;
  SetAbsent(shard, move, kNever);
  for (Context* context : move.contexts) context->presence = Presence::kStopping;
  for (Context* context : move.contexts) {
    for (auto& [handle, qp] : context->qps) HoldQp(shard, qp);
  }
}

// One that was at rest can fail since, so all are looked at once more at the end.
bool AllAreAtRest(Move& move) {
  while (!move.restless.empty() && IsAtRest(*move.restless.back())) move.restless.pop_back();
  if (!move.restless.empty()) return false;
  for (Context* context : move.contexts) {
    for (auto& [handle, qp] : context->qps) {
      if (!IsAtRest(qp)) move.restless.push_back(&qp);
    }
  }
  return move.restless.empty();
}

void HandOver(ShardState& shard, Move& move) {
  if (!AllAreAtRest(move)) {
    shard.next_move_review = std::min(shard.next_move_review, shard.now + kRestCheckInterval);
    return;
  }
  move.trouble = ObstacleTo(shard, move);
  if (move.trouble) return;
  move.state = Capture(shard, move);
  move.deadline = shard.now + move.order.time_to_hand_over;
  move.escort->Send({Letter::kState, Encode(*move.state)});
  Enter(move, move::Stage::kHandedOver);
}

void AwaitDecision(ShardState& shard, Move& move) {
  if (move.decision == true) {
    SetAbsent(shard, move, shard.now + kForwardingTime);
    return Enter(move, move::Stage::kMoved);
  }
  std::optional<std::string> trouble = TroubleOf(shard, move);
  if (move.decision) return Stay(shard, move, *trouble);
  if (!trouble && shard.now >= move.deadline) trouble = "the target did not take over in time";
  if (!trouble || move.stage == move::Stage::kInDoubt) return;
  move.trouble = trouble;
  move.deadline = kNever;
  Enter(move, move::Stage::kInDoubt, *trouble);
}

}  // namespace

void AdvanceDeparture(ShardState& shard, Move& move) {
  using enum move::Stage;
  if (move.state) return AwaitDecision(shard, move);
  move.trouble = TroubleOf(shard, move);
  if (!move.trouble && move.stage == kNew) SendPlan(shard, move);
  for (const move::Message& message : std::exchange(move.inbox, {})) {
    if (move.trouble || move.stage >= kStopping) break;
    if (message.kind == Letter::kSummons && move.stage == kPlanned) Enter(move, kSummoning);
    if (message.kind == Letter::kPrepared) Stop(shard, move);
  }
  if (!move.trouble && move.stage == kStopping) HandOver(shard, move);
  if (move.state) return;
  if (!move.trouble && shard.now >= move.deadline) {
    move.trouble = move.stage == kStopping
                       ? "its connections did not come to rest in time; a long message may be "
                         "under way, or a peer's router out of reach"
                       : "the target did not prepare in time; see its log";
  }
  if (move.trouble) Stay(shard, move, *move.trouble);
}

}  // namespace freeflow
