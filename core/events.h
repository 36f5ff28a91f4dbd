// Completion events and async events, on their way to a program's channels.
#pragma once

#include <cstdint>

#include "core/shard_state.h"

namespace freeflow {

// A channel that nobody reads keeps this many events beyond what its socket holds; later ones are
// dropped.
inline constexpr size_t kMaxEventBacklog = 4096;

void RaiseCompletionEvent(ShardState& shard, Context& context, CompletionQueue& cq);
void RaiseAsyncEvent(ShardState& shard, Context& context, CompletionQueue& cq, AsyncEvent event);
void RaiseAsyncEvent(ShardState& shard, QueuePair& qp, AsyncEvent event);
void RaiseAsyncEvent(ShardState& shard, SharedReceiveQueue& srq, AsyncEvent event);

// Tells every context.
void RaisePortEvent(ShardState& shard, bool up);
// Writes to the doorbell page what the library must know of them.
void ShowAddresses(Context& context);
// Tells each of its contexts.
void RaiseGidEvent(ShardState& shard, const Container& container);

// Drops the unwritten events that would advance `counter`, whose object is going.
void ForgetEvents(Channel& channel, const uint32_t& counter);

void RetryEventBacklogs(ShardState& shard);

}  // namespace freeflow
