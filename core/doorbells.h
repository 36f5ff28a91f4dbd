// How a shard finds new work without looking at idle QPs or idle contexts.
//
// A QP that sent lately is watched: the shard polls its ring. Any other sets its bit in the
// context's doorbell page. A context that was active lately has its page polled. Any other, like
// all of them while the shard sleeps, must write to its doorbell eventfd.
#pragma once

#include "core/shard_state.h"

namespace freeflow {

inline constexpr size_t kMaxWatchedQps = 64;

void Activate(ShardState& shard, Context& context);

inline void NoteActivity(ShardState& shard, Context& context) {
  context.last_active = shard.now;
  if (!context.active) Activate(shard, context);
}

// The QP's ring is empty for now, and the policy does not hold it.
void AwaitSends(ShardState& shard, QueuePair& qp);
// What blocked the QP may be over.
void Unblock(ShardState& shard, QueuePair& qp);
// The QP needs a turn, whatever its send ring holds.
void AskForTurn(ShardState& shard, QueuePair& qp);
// The QP is being destroyed, or is away.
void StopSends(ShardState& shard, QueuePair& qp);

// Hands each QP with a new send to the policy, and passes on new receives.
void FindWork(ShardState& shard);

// Stops polling the contexts that have been idle for that long.
void DeactivateIdle(ShardState& shard, Duration idle);

// Tells the active contexts that the shard sleeps. False if work came first.
bool AnnounceSleep(ShardState& shard, const abi::DoorbellPage* dozes_for);
void AnnounceWake(ShardState& shard);

}  // namespace freeflow
